mod campaigns;
mod command;
mod group_commit;
mod oracle;
mod outbox;
