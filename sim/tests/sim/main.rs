mod campaigns;
mod checkpoints;
mod command;
mod group_commit;
mod oracle;
mod outbox;
