//! The disk seam: the parent's operations on its files, and the faults that strike them.

use std::io;
use std::time::Duration;

use basal_store::{Disk, Upkeep};
use rsqlite_vfs::VfsErrorCode;
use rusqlite::Connection;

use super::vfs::{self, Mount};
use super::{Dead, LifeId, World, with};
use crate::history::{DiskOp, File, Observation};
use crate::{Fault, Point};

pub type Done<T = ()> = Result<T, VfsErrorCode>;

impl From<Dead> for VfsErrorCode {
    fn from(Dead: Dead) -> VfsErrorCode {
        VfsErrorCode::Io
    }
}

pub struct SimDisk(pub LifeId);

impl Disk for SimDisk {
    fn connect(&mut self) -> rusqlite::Result<Connection> {
        with(|world| {
            if world.reach(self.0, Point::Open).is_ok() {
                world.observe(Observation::Opening);
                world.files.before_open();
            }
        });
        vfs::connect(Mount::Parent(self.0))
    }

    fn rewrite_log(&mut self) -> io::Result<()> {
        let rewritten = with(|world| match world.files.get(File::Log) {
            Some(log) if log.cache.len > 0 => world.write(self.0, File::Log, &log.cache.bytes(), 0),
            _ => Ok(()),
        });
        rewritten.map_err(|code| io::Error::other(format!("disk error {code}")))
    }

    fn upkeep(&self) -> Upkeep {
        let shipped = Upkeep::default();
        with(|world| Upkeep {
            checkpoint_pages: world.settings.checkpoint_pages.unwrap_or(shipped.checkpoint_pages),
            scan_rows: world.settings.scan_rows.unwrap_or(shipped.scan_rows),
        })
    }
}

impl World {
    pub fn before_read(&mut self, life: LifeId) -> Done {
        self.reach(life, Point::Read)?.map_or(Ok(()), |_| Err(VfsErrorCode::IoRead))
    }

    pub fn write(&mut self, life: LifeId, file: File, bytes: &[u8], offset: usize) -> Done {
        let strike = self.reach(life, Point::Write)?;
        let len = self.files.get(file).map_or(0, |inode| inode.cache.len);
        let (taken, done) = match strike {
            Some(_) => (bytes.len() / 2, Err(VfsErrorCode::IoWrite)),
            None if self.now() < self.full_until && offset + bytes.len() > len => {
                (len.saturating_sub(offset), Err(VfsErrorCode::Full))
            }
            None => (bytes.len(), Ok(())),
        };
        if taken > 0 {
            self.files.edit(file).write(&bytes[..taken], offset);
        }
        let op = DiskOp::Write { offset: offset as u64, bytes: taken };
        self.observe(Observation::Disk { op, file });
        done
    }

    /// Comes before truncating or deleting.
    pub fn before_change(&mut self, life: LifeId, file: File, op: DiskOp) -> Done {
        if self.reach(life, Point::Write)?.is_some() {
            return Err(VfsErrorCode::IoWrite);
        }
        self.observe(Observation::Disk { op, file });
        Ok(())
    }

    pub fn sync(&mut self, life: LifeId, file: File) -> Done {
        let fault = self.reach(life, Point::Sync)?.map(|(fault, _)| fault);
        // The parent's thread is blocked meanwhile, and all else goes on.
        self.time.advance(Duration::from_millis(self.settings.sync_ms));
        match fault {
            Some(Fault::SyncFails | Fault::SyncFailsAndForgets) => self.files.edit(file).strand(),
            _ => {
                self.files.edit(file).sync();
                self.observe(Observation::Disk { op: DiskOp::Sync, file });
            }
        }
        self.files.evicts_stranded |= fault == Some(Fault::SyncFailsAndForgets);
        fault.map_or(Ok(()), |_| Err(VfsErrorCode::IoSync))
    }
}
