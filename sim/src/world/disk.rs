//! The disk seam: the parent's operations on its files, and the faults that strike them.

use std::io;
use std::time::Duration;

use basal_store::{Disk, Files, Upkeep};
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

const PAGE_BYTES: usize = 4096;

pub struct SimDisk(pub LifeId);

impl Disk for SimDisk {
    fn connect(&mut self) -> rusqlite::Result<Connection> {
        with(|world| {
            if world.reach(self.0, Point::Open).is_ok() {
                world.observe(Observation::Opening);
                world.files.before_open();
                world.note_opening();
            }
        });
        vfs::connect(Mount::Parent(self.0))
    }

    fn files(&mut self) -> io::Result<Box<dyn Files>> {
        Ok(Box::new(Mount::Parent(self.0)))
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
    pub fn read(
        &mut self,
        life: LifeId,
        file: File,
        buffer: &mut [u8],
        offset: usize,
    ) -> Done<usize> {
        if self.reach(life, Point::Read)?.is_some() {
            return Err(VfsErrorCode::IoRead);
        }
        let (len, is_flipped) =
            self.files.get(file).map_or((0, false), |it| it.read(buffer, offset));
        if is_flipped && file != File::Position {
            self.observe(Observation::FlipRead { file, is_page: buffer.len() == PAGE_BYTES });
        }
        Ok(len)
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
        self.damage.originals.clear();
        if file == File::Position {
            self.damage.has_position = done.is_ok() && bytes.iter().any(|byte| *byte != 0);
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
                let inode = self.files.edit(file);
                inode.sync();
                self.damage.earlier.extend((file == File::Database).then(|| inode.cache.clone()));
                self.observe(Observation::Disk { op: DiskOp::Sync, file });
            }
        }
        self.files.evicts_stranded |= fault == Some(Fault::SyncFailsAndForgets);
        fault.map_or(Ok(()), |_| Err(VfsErrorCode::IoSync))
    }
}
