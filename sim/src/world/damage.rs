//! What goes wrong with the store's files while the parent is down, and the operator's repair of it.

use super::World;
use super::files::{Files, Image, Inode};
use crate::history::{File, Observation};

#[derive(Default)]
pub struct Damage {
    /// Files as they were before they were replaced. They are of use until the parent writes again.
    pub originals: Vec<(File, Image)>,
    /// The folder before the latest opening, and before the latest one that has left its stamp.
    opened: Option<Files>,
    stamped: Option<Files>,
    /// The database at each of its syncs.
    pub earlier: Vec<Image>,
    /// Whether the position file has the last position that the parent acted on. A power cut takes
    /// that until the store is next opened, and basal does not promise to notice a loss meanwhile.
    pub has_position: bool,
    /// A store that is still being made or migrated has none.
    pub has_checksums: bool,
}

impl Damage {
    /// Says whether there was any.
    fn undo(&self, files: &mut Files) -> bool {
        for (file, image) in &self.originals {
            *files.edit(*file) = Inode::on_disk(image.clone());
            files.sync_names();
        }
        files.clear_flips() || !self.originals.is_empty()
    }
}

impl World {
    pub fn flip_byte(&mut self) {
        use File::{Database, Log, Position};
        let file = [Database, Database, Database, Log, Log, Position][self.random.usize(..6)];
        let len = self.files.get(file).map_or(0, |inode| inode.cache.len);
        if len > 0 && self.damage.has_checksums && (file == Database || self.begin_loss()) {
            let (offset, bits) = (self.random.usize(..len), self.random.u8(1..));
            self.files.edit(file).flips.insert(offset, bits);
        }
    }

    pub fn lose_log(&mut self) {
        let len = self.files.get(File::Log).map_or(0, |inode| inode.cache.len);
        if len > 0 && self.keep_original(File::Log) {
            match self.random.bool() {
                true => self.files.delete(File::Log),
                false => self.files.edit(File::Log).truncate(self.random.usize(..len)),
            }
            self.flush();
        }
    }

    pub fn replace_database(&mut self) {
        if self.keep_original(File::Database) {
            // Mostly one of the latest, which are the hardest to tell. Before the first it was empty.
            let back = self.random.choice([0, 1, 1, 2, 5, usize::MAX]).unwrap_or(0);
            let earlier = self.damage.earlier.iter().rev().nth(back).cloned();
            *self.files.edit(File::Database) = Inode::on_disk(earlier.unwrap_or_default());
        }
    }

    /// As `cp -a` would put a copy back: over the files that are there, and deleting none.
    pub fn roll_back(&mut self) {
        let Some(earlier) = self.damage.stamped.take().filter(|_| self.begin_loss()) else {
            return;
        };
        for file in [File::Database, File::Log, File::Position] {
            if let Some(inode) = earlier.get(file) {
                self.keep(file);
                *self.files.edit(file) = Inode::on_disk(inode.cache.clone());
            }
        }
        self.flush();
    }

    pub fn note_opening(&mut self) {
        self.damage.opened = self.damage.has_position.then(|| self.files.copy(false));
    }

    pub fn note_stamp(&mut self) {
        self.damage.stamped = self.damage.opened.take().or(self.damage.stamped.take());
    }

    /// Says whether there was any damage to repair.
    pub fn repair(&mut self) -> bool {
        let was_damaged = self.damage.undo(&mut self.files);
        self.damage.originals.clear();
        was_damaged
    }

    /// What a kill, or the worst power cut, would leave if no file had been damaged.
    pub fn sound_copy(&self, power_cut: bool) -> Files {
        let mut copy = self.files.copy(power_cut);
        self.damage.undo(&mut copy);
        copy
    }

    /// Takes other files for the store's.
    pub fn replace_files(&mut self, mut files: Files) {
        (files.id, files.revision) = (self.files.id + 1, self.files.revision + 1);
        (self.files, self.damage) = (files, Damage::default());
    }

    fn keep_original(&mut self, file: File) -> bool {
        let may_lose = self.begin_loss();
        if may_lose {
            self.keep(file);
        }
        may_lose
    }

    fn keep(&mut self, file: File) {
        self.damage.originals.push((file, self.files.edit(file).cache.clone()));
        self.observe(Observation::Replaced(file));
    }

    /// Says whether basal has promised to notice a loss now. There is one loss at a time.
    fn begin_loss(&mut self) -> bool {
        let has_position = std::mem::take(&mut self.damage.has_position);
        if has_position {
            self.flush();
        }
        has_position
    }

    /// The kernel has had the time to write everything.
    fn flush(&mut self) {
        self.files = self.files.copy(false);
    }
}
