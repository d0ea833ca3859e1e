//! SQLite's file layer, over the parent's files or a probe's copy of them.
//!
//! SQLite's random generator is shared by all threads. It only salts checksums and tags logs, and no
//! observation holds a file's bytes, so executions still repeat.

use std::ffi::CStr;
use std::io;
use std::sync::Once;
use std::time::Duration;

use basal_store::FileId;
use rsqlite_vfs::{
    AccessMode, DeviceCharacteristics, LockLevel, OpenOptions, OpenRequest, OpenedFile, OsCallback,
    SQLiteIoMethods, SQLiteVfs, SyncOptions, VfsError, VfsErrorCode, VfsFile, VfsResult, VfsStore,
};
use rusqlite::{Connection, OpenFlags, ffi};

use super::disk::Done;
use super::files::Files;
use super::{LifeId, World, probe, with};
use crate::history::{DiskOp, File};

const NAME: &CStr = c"basal-sim";
/// The shipped layer of checksums, over this one.
const CHECKED_NAME: &CStr = c"basal-sim-checked";

#[derive(Clone, Copy)]
pub enum Mount {
    Parent(LifeId),
    /// No fault strikes it, and nothing in it is observed.
    Copy,
}

pub fn connect(mount: Mount) -> rusqlite::Result<Connection> {
    connect_through(CHECKED_NAME, mount)
}

pub fn connect_without_checksums() -> rusqlite::Result<Connection> {
    connect_through(NAME, Mount::Copy)
}

fn connect_through(layer: &CStr, mount: Mount) -> rusqlite::Result<Connection> {
    static REGISTERED: Once = Once::new();
    #[allow(unsafe_code)]
    REGISTERED.call_once(|| {
        // SAFETY: the option takes one int. SQLite refuses it, harmlessly, once it is in use; and
        // every connection here waits for this `Once`. It spares each allocation a global lock.
        unsafe { ffi::sqlite3_config(ffi::SQLITE_CONFIG_MEMSTATUS, 0) };
        let name = NAME.to_str().expect("the name is ASCII");
        // SAFETY: `Layer` keeps the library's own callbacks and layout, and holds no data: each
        // call works on its own thread's files. Only this `Once` registers the name.
        let registered = unsafe { rsqlite_vfs::register_vfs::<Layer, Layer>(name, (), false) };
        registered.expect("the name is free").into_raw();
        basal_store::register_checksums(CHECKED_NAME, Some(NAME));
    });
    let path = match mount {
        Mount::Parent(life) => life.to_string(),
        Mount::Copy => "copy".to_owned(),
    };
    Connection::open_with_flags_and_vfs(path, OpenFlags::default(), layer)
}

fn parse(path: &str) -> (Mount, File) {
    let (name, file) = match path.split_once('-') {
        Some((name, "wal")) => (name, File::Log),
        Some((name, _)) => (name, File::Rollback),
        None => (path, File::Database),
    };
    (name.parse().map_or(Mount::Copy, Mount::Parent), file)
}

impl Mount {
    /// Does `work` on the files, if `check` lets the parent.
    fn run<T>(
        self,
        check: impl FnOnce(&mut World, LifeId) -> Done,
        work: impl FnOnce(&mut Files) -> T,
    ) -> VfsResult<T> {
        match self {
            Mount::Copy => Ok(probe::with_copy(work)),
            Mount::Parent(life) => {
                with(|world| check(world, life).map(|()| work(&mut world.files))).map_err(error)
            }
        }
    }
}

fn alive(world: &mut World, life: LifeId) -> Done {
    Ok(world.living(life).map(drop)?)
}

fn error(code: VfsErrorCode) -> VfsError {
    VfsError::new(code, "simulated".into())
}

struct Layer;

struct Open {
    mount: Mount,
    file: File,
    /// SQLite's Unix layer syncs the folder with the first sync of a log or rollback journal.
    syncs_folder: bool,
}

impl VfsFile for Open {
    fn read(&mut self, buffer: &mut [u8], offset: u64) -> VfsResult<usize> {
        let (file, offset) = (self.file, offset as usize);
        match self.mount {
            Mount::Parent(life) => {
                with(|world| world.read(life, file, buffer, offset)).map_err(error)
            }
            Mount::Copy => self
                .mount
                .run(alive, |files| files.get(file).map_or(0, |it| it.read(buffer, offset).0)),
        }
    }

    fn write(&mut self, bytes: &[u8], offset: u64) -> VfsResult<()> {
        let (file, offset) = (self.file, offset as usize);
        match self.mount {
            Mount::Parent(life) => {
                with(|world| world.write(life, file, bytes, offset)).map_err(error)
            }
            Mount::Copy => self.mount.run(alive, |files| files.edit(file).write(bytes, offset)),
        }
    }

    fn truncate(&mut self, bytes: u64) -> VfsResult<()> {
        self.mount.run(
            |world, life| world.before_change(life, self.file, DiskOp::Truncate { bytes }),
            |files| files.edit(self.file).truncate(bytes as usize),
        )
    }

    fn sync(&mut self, _: SyncOptions) -> VfsResult<()> {
        self.mount.run(
            |world, life| world.sync(life, self.file),
            |files| {
                if std::mem::take(&mut self.syncs_folder) {
                    files.sync_names();
                }
            },
        )
    }

    fn size(&self) -> VfsResult<u64> {
        self.mount.run(alive, |files| files.get(self.file).map_or(0, |it| it.cache.len as u64))
    }

    /// As SQLite's Unix layer reports.
    fn device_characteristics(&self) -> DeviceCharacteristics {
        DeviceCharacteristics::POWERSAFE_OVERWRITE | DeviceCharacteristics::SUBPAGE_READ
    }

    // There is never a second connection to contend with.
    fn lock(&mut self, _: LockLevel) -> VfsResult<()> {
        Ok(())
    }

    fn unlock(&mut self, _: LockLevel) -> VfsResult<()> {
        Ok(())
    }

    fn check_reserved_lock(&self) -> VfsResult<bool> {
        Ok(false)
    }
}

impl Mount {
    fn open(self, file: File) -> Open {
        Open { mount: self, file, syncs_folder: false }
    }

    fn read_start(self, file: File, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        let len = self.open(file).read(&mut bytes, 0).map_err(io::Error::other)?;
        bytes.truncate(len);
        Ok(bytes)
    }
}

impl basal_store::Files for Mount {
    fn database_id(&mut self) -> io::Result<Option<FileId>> {
        self.run(alive, |files| Some(FileId { inode: files.id, created: 0 }))
            .map_err(io::Error::other)
    }

    fn read_database(&mut self, len: usize) -> io::Result<Vec<u8>> {
        self.read_start(File::Database, len)
    }

    fn log_len(&mut self) -> io::Result<u64> {
        self.open(File::Log).size().map_err(io::Error::other)
    }

    fn rewrite_log(&mut self) -> io::Result<()> {
        let len = self.log_len()?;
        // No sync of a copy ever failed.
        if len == 0 || matches!(self, Mount::Copy) {
            return Ok(());
        }
        let bytes = self.read_start(File::Log, len as usize)?;
        self.open(File::Log).write(&bytes, 0).map_err(io::Error::other)
    }

    fn read_position(&mut self, len: usize) -> io::Result<Vec<u8>> {
        self.read_start(File::Position, len)
    }

    fn write_position(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.open(File::Position).write(bytes, 0).map_err(io::Error::other)
    }

    fn sync_position(&mut self) -> io::Result<()> {
        let synced = self.run(|world, life| world.sync(life, File::Position), |_| ());
        synced.map_err(io::Error::other)
    }

    fn stamps(&mut self) -> io::Result<Vec<String>> {
        self.run(alive, |files| files.stamp.iter().cloned().collect()).map_err(io::Error::other)
    }

    fn set_stamp(&mut self, name: &str) -> io::Result<()> {
        let stamp = |world: &mut World, life| alive(world, life).map(|()| world.note_stamp());
        self.run(stamp, |files| files.stamp = Some(name.to_owned())).map_err(io::Error::other)
    }
}

impl VfsStore for Layer {
    type File = Open;
    type AppData = ();

    fn open_file((): &(), request: OpenRequest) -> VfsResult<OpenedFile<Open>> {
        // The store keeps temporary tables in memory, so every file has a name.
        let name = request.filename.ok_or_else(|| error(VfsErrorCode::CantOpen))?;
        let (mount, file) = parse(name.path());
        mount.run(alive, |files| {
            files.edit(file);
        })?;
        let file = Open { mount, file, syncs_folder: file != File::Database };
        Ok(OpenedFile { file, access: request.options.access() })
    }

    fn close_file((): &(), _: Option<&str>, _: Open, _: OpenOptions) -> VfsResult<()> {
        Ok(())
    }

    /// As for SQLite's Unix layer, an empty file does not exist.
    fn access((): &(), path: &str, _: AccessMode) -> VfsResult<bool> {
        let (mount, file) = parse(path);
        mount.run(alive, |files| files.get(file).is_some_and(|inode| inode.cache.len > 0))
    }

    fn full_pathname((): &(), path: &str) -> VfsResult<String> {
        Ok(path.to_owned())
    }

    fn delete_file((): &(), path: &str, sync_folder: bool) -> VfsResult<()> {
        let (mount, file) = parse(path);
        mount.run(
            |world, life| world.before_change(life, file, DiskOp::Delete),
            |files| {
                files.delete(file);
                if sync_folder {
                    files.sync_names();
                }
            },
        )
    }
}

impl SQLiteIoMethods for Layer {
    type Store = Layer;
}

impl SQLiteVfs<Layer> for Layer {
    type Os = Layer;

    fn os((): &()) -> &Layer {
        &Layer
    }
}

/// SQLite takes entropy only from the default layer, and the store neither waits for a lock nor
/// asks SQL for the time.
impl OsCallback for Layer {
    fn sleep(&self, _: Duration) {}

    fn random(&self, _: &mut [u8]) -> usize {
        0
    }

    fn epoch_timestamp_in_ms(&self) -> VfsResult<i64> {
        Err(error(VfsErrorCode::Error))
    }
}
