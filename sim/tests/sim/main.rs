mod campaigns;
mod command;
mod oracle;
