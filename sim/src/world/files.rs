//! Files as Linux keeps them: a page cache over a disk that holds only what was synced.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::Range;
use std::rc::Rc;

use crate::history::File;

const BLOCK_BYTES: usize = 4096;
const SECTOR_BYTES: usize = 512;

/// A file's bytes. A copy shares its blocks, which is what makes a probe cheap.
#[derive(Clone, Default)]
pub struct Image {
    /// `None` is all zeros.
    blocks: Vec<Option<Rc<[u8; BLOCK_BYTES]>>>,
    pub len: usize,
}

/// Splits a range of a file into its block, the range there, and the range in the caller's buffer.
fn spans(offset: usize, len: usize) -> impl Iterator<Item = (usize, Range<usize>, Range<usize>)> {
    let end = offset + len;
    (offset / BLOCK_BYTES..end.div_ceil(BLOCK_BYTES)).map(move |block| {
        let base = block * BLOCK_BYTES;
        let (from, to) = (offset.max(base), end.min(base + BLOCK_BYTES));
        (block, from - base..to - base, from - offset..to - offset)
    })
}

impl Image {
    pub fn read(&self, buffer: &mut [u8], offset: usize) -> usize {
        let len = buffer.len().min(self.len.saturating_sub(offset));
        for (block, within, range) in spans(offset, len) {
            match self.blocks.get(block) {
                Some(Some(bytes)) => buffer[range].copy_from_slice(&bytes[within]),
                _ => buffer[range].fill(0),
            }
        }
        len
    }

    fn write(&mut self, bytes: &[u8], offset: usize) {
        self.resize(self.len.max(offset + bytes.len()));
        for (block, within, range) in spans(offset, bytes.len()) {
            let block = self.blocks[block].get_or_insert_with(|| Rc::new([0; BLOCK_BYTES]));
            Rc::make_mut(block)[within].copy_from_slice(&bytes[range]);
        }
    }

    fn resize(&mut self, len: usize) {
        self.blocks.resize(len.div_ceil(BLOCK_BYTES), None);
        if let Some(Some(last)) = self.blocks.get_mut(len / BLOCK_BYTES).filter(|_| len < self.len)
        {
            Rc::make_mut(last)[len % BLOCK_BYTES..].fill(0);
        }
        self.len = len;
    }
}

#[derive(Clone, Default)]
pub struct Inode {
    pub cache: Image,
    disk: Image,
    /// The blocks that the next sync will write.
    dirty: BTreeSet<usize>,
    /// The blocks that a failed sync left in the cache alone.
    stranded: BTreeSet<usize>,
    /// The shortest that the file has been since its last sync, if it was truncated.
    truncated: Option<usize>,
    /// By offset, the bits that read wrong until they are written again.
    pub flips: BTreeMap<usize, u8>,
}

impl Inode {
    /// Gives the number of bytes read, and whether any of them was flipped.
    pub fn read(&self, buffer: &mut [u8], offset: usize) -> (usize, bool) {
        let len = self.cache.read(buffer, offset);
        let flips = self.flips.range(offset..offset + len);
        flips.clone().for_each(|(at, bits)| buffer[at - offset] ^= bits);
        (len, flips.count() > 0)
    }

    pub fn write(&mut self, bytes: &[u8], offset: usize) {
        self.flips.retain(|at, _| !(offset..offset + bytes.len()).contains(at));
        self.cache.write(bytes, offset);
        for (block, ..) in spans(offset, bytes.len()) {
            self.stranded.remove(&block);
            self.dirty.insert(block);
        }
    }

    pub fn truncate(&mut self, len: usize) {
        self.cache.resize(len);
        self.flips.split_off(&len);
        self.dirty.split_off(&self.cache.blocks.len());
        self.stranded.split_off(&self.cache.blocks.len());
        self.truncated = Some(self.truncated.map_or(len, |shortest| shortest.min(len)));
    }

    pub fn sync(&mut self) {
        self.truncated.take().into_iter().for_each(|len| self.disk.resize(len));
        self.disk.resize(self.cache.len);
        for block in mem::take(&mut self.dirty) {
            self.disk.blocks[block] = self.cache.blocks[block].clone();
        }
    }

    /// A sync fails. Linux marks the blocks clean all the same.
    pub fn strand(&mut self) {
        self.stranded.append(&mut self.dirty);
    }

    fn evict_stranded(&mut self) {
        for block in mem::take(&mut self.stranded) {
            let is_cut_off = self.truncated.is_some_and(|len| len <= block * BLOCK_BYTES);
            self.cache.blocks[block] =
                self.disk.blocks.get(block).filter(|_| !is_cut_off).cloned().flatten();
        }
    }

    fn is_synced(&self) -> bool {
        self.dirty.is_empty() && self.stranded.is_empty() && self.truncated.is_none()
    }

    /// Lets any part of what was not synced reach the disk, in any order.
    fn tear(&mut self, random: &mut fastrand::Rng) {
        self.truncated.filter(|_| random.bool()).into_iter().for_each(|len| self.disk.resize(len));
        let kept_in_100 = random.choice([50, 90, 99, 100]).unwrap_or(100);
        let step = if random.bool() { SECTOR_BYTES } else { BLOCK_BYTES };
        for block in &self.dirty {
            for offset in (block * BLOCK_BYTES..(block + 1) * BLOCK_BYTES).step_by(step) {
                let mut bytes = [0; BLOCK_BYTES];
                let len = self.cache.read(&mut bytes[..step], offset);
                if len > 0 && random.u32(..100) < kept_in_100 {
                    self.disk.write(&bytes[..len], offset);
                }
            }
        }
    }

    pub fn on_disk(image: Image) -> Inode {
        Inode { cache: image.clone(), disk: image, ..Inode::default() }
    }
}

/// The store's folder.
#[derive(Default)]
pub struct Files {
    inodes: Vec<Inode>,
    /// By [`File`]: as the cache has them, and as the disk has.
    names: [Option<usize>; 4],
    synced_names: [Option<usize>; 4],
    /// Stands for the database's inode number.
    pub id: u64,
    /// It outlasts a power cut, which is the worst case: it must never be ahead of the store.
    pub stamp: Option<String>,
    /// Changes whenever anything here may have.
    pub revision: u64,
    pub evicts_stranded: bool,
}

impl Files {
    pub fn get(&self, file: File) -> Option<&Inode> {
        self.names[file as usize].map(|inode| &self.inodes[inode])
    }

    /// Creates the file if there is none.
    pub fn edit(&mut self, file: File) -> &mut Inode {
        self.revision += 1;
        let inode = *self.names[file as usize].get_or_insert_with(|| {
            self.inodes.push(Inode::default());
            self.inodes.len() - 1
        });
        &mut self.inodes[inode]
    }

    pub fn delete(&mut self, file: File) {
        self.revision += 1;
        self.names[file as usize] = None;
    }

    pub fn sync_names(&mut self) {
        self.revision += 1;
        self.synced_names = self.names;
    }

    pub fn is_synced(&self) -> bool {
        self.names == self.synced_names && self.of_sqlite().all(Inode::is_synced)
    }

    /// All but the position file, which is hardly ever synced, and holds nothing of the store.
    fn of_sqlite(&self) -> impl Iterator<Item = &Inode> {
        [File::Database, File::Log, File::Rollback].into_iter().filter_map(|file| self.get(file))
    }

    /// A copy of what would be left after a kill, or after the worst power cut.
    pub fn copy(&self, power_cut: bool) -> Files {
        let mut copy = Files { id: self.id, revision: self.revision + 1, ..Files::default() };
        copy.stamp.clone_from(&self.stamp);
        let names = if power_cut { self.synced_names } else { self.names };
        copy.names = names.map(|inode| {
            let Inode { cache, disk, flips, .. } = &self.inodes[inode?];
            let image = if power_cut { disk } else { cache }.clone();
            copy.inodes.push(Inode { flips: flips.clone(), ..Inode::on_disk(image) });
            Some(copy.inodes.len() - 1)
        });
        copy.sync_names();
        copy
    }

    /// Gives the number of blocks that were not synced.
    pub fn cut_power(&mut self, tearing: Option<&mut fastrand::Rng>) -> usize {
        let unsynced = self.of_sqlite().map(|it| it.dirty.len() + it.stranded.len()).sum();
        if let Some(random) = tearing {
            self.inodes.iter_mut().for_each(|inode| inode.tear(random));
            if random.bool() {
                self.sync_names();
            }
        }
        *self = self.copy(true);
        unsynced
    }

    pub fn before_open(&mut self) {
        if mem::take(&mut self.evicts_stranded) {
            self.revision += 1;
            self.inodes.iter_mut().for_each(Inode::evict_stranded);
        }
    }

    /// Says whether any byte was flipped.
    pub fn clear_flips(&mut self) -> bool {
        self.inodes.iter_mut().map(|inode| mem::take(&mut inode.flips).len()).sum::<usize>() > 0
    }
}
