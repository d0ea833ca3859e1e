//! A store's files, lost, damaged, mixed up, copied and upgraded on a real disk.

use std::fs;
use std::io;
use std::path::PathBuf;

use basal_core::calls::Kv;
use basal_core::{Change, Json, KvSpace};
use basal_store::{Disk, Durability, FileDisk, Files, Store, StoreError, Upkeep};
use rusqlite::Connection;
use rusqlite::config::DbConfig;
use tempfile::TempDir;

const DATABASE: &str = "store.db";
const LOG: &str = "store.db-wal";
const POSITION: &str = "store.position";
const PAGE: usize = 4096;
const SPACE: KvSpace = KvSpace { flow: 1, epoch: 0 };

struct Home(TempDir);

/// Makes a checkpoint after so many pages.
struct Hasty(FileDisk, i32);

impl Disk for Hasty {
    fn connect(&mut self) -> rusqlite::Result<Connection> {
        self.0.connect()
    }

    fn files(&mut self) -> io::Result<Box<dyn Files>> {
        self.0.files()
    }

    fn upkeep(&self) -> Upkeep {
        Upkeep { checkpoint_pages: self.1, ..Upkeep::default() }
    }
}

impl Home {
    fn new() -> Home {
        Home(tempfile::tempdir().unwrap())
    }

    /// The key `old` is in the database. `a` and `b` are in the log, which a kill has left.
    fn killed() -> Home {
        let home = Home::new();
        home.set_and_close("old");
        let mut store = home.open().unwrap();
        ["a", "b"].into_iter().for_each(|key| set(&mut store, key, Durability::Synced));
        home
    }

    fn set_and_close(&self, key: &str) {
        let mut store = self.open().unwrap();
        set(&mut store, key, Durability::Written);
        store.close().unwrap();
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn disk(&self) -> FileDisk {
        FileDisk(self.path(DATABASE))
    }

    fn open(&self) -> Result<Store, StoreError> {
        Store::open(&mut self.disk())
    }

    /// A missing file is an empty one.
    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap_or_default()
    }

    fn write(&self, name: &str, bytes: &[u8]) {
        fs::write(self.path(name), bytes).unwrap();
    }

    fn files(&self) -> [Vec<u8>; 3] {
        [DATABASE, LOG, POSITION].map(|name| self.read(name))
    }

    fn copy(&self) -> Home {
        let copy = Home::new();
        [DATABASE, LOG, POSITION].into_iter().for_each(|name| copy.write(name, &self.read(name)));
        copy
    }

    fn keys(&self) -> Vec<String> {
        let mut store = self.open().unwrap();
        store.verify().unwrap();
        let keys = store.keys(SPACE, "", "", 1000, 0).unwrap();
        assert!(keys.iter().all(|key| get(&mut store, key) == Ok(Some(value(key)))));
        keys
    }

    /// With these bytes for one file the store is refused, and no file changes.
    #[track_caller]
    fn refuses(&self, name: &str, bytes: &[u8]) {
        let sound = self.read(name);
        self.write(name, bytes);
        let before = self.files();
        let error = self.open().err();
        assert!(matches!(error, Some(StoreError::Lost(_))), "{error:?}");
        assert!(self.files() == before);
        self.write(name, &sound);
    }
}

/// Long enough to need pages of its own.
fn value(key: &str) -> Json {
    Json::of(&format!("<{key}>").repeat(10_000 / (key.len() + 2)))
}

fn set(store: &mut Store, key: &str, durability: Durability) {
    let change =
        Change::KvSet { space: SPACE, key: key.into(), value: value(key), expires_at: None };
    store.stage(1, &mut vec![change]);
    store.commit(durability).unwrap();
}

fn get(store: &mut Store, key: &str) -> Result<Option<Json>, StoreError> {
    Ok(store.kv(SPACE, &Kv::Get { key: key.into() }, 0)?.value)
}

fn flipped(bytes: &[u8], at: usize) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bytes[at] ^= 1 << (at % 8);
    bytes
}

fn is_corrupt<T>(result: Result<T, StoreError>) -> bool {
    matches!(result, Err(StoreError::Corrupt(_)))
}

#[test]
fn a_log_that_is_cut_or_changed_anywhere_is_refused_until_it_is_put_back() {
    let home = Home::killed();
    let log = home.read(LOG);
    for at in (0..64).chain((64..log.len()).step_by(499)).chain([log.len() - 1]) {
        home.refuses(LOG, &log[..at]);
        home.refuses(LOG, &flipped(&log, at));
    }
    assert_eq!(home.keys(), ["a", "b", "old"]);
}

#[test]
fn what_was_never_synced_may_be_lost_and_so_may_the_position() {
    let home = Home::killed();
    let old_position = home.read(POSITION);
    let mut store = home.open().unwrap();
    set(&mut store, "c", Durability::Synced);
    let synced = home.read(LOG);
    set(&mut store, "d", Durability::Written);
    drop(store);
    home.write(LOG, &synced);

    let position = home.read(POSITION);
    let torn = [&position[..20], &old_position[20..]].concat();
    for position in [&position[..], &old_position, &torn, &flipped(&position, 23), &[0; 32], &[]] {
        let copy = home.copy();
        copy.write(POSITION, position);
        assert_eq!(copy.keys(), ["a", "b", "c", "old"]);
    }
}

#[test]
fn an_empty_older_or_foreign_database_is_refused_with_a_log_and_without() {
    let home = Home::killed();
    let mut store = home.open().unwrap();
    let older = home.read(DATABASE);
    set(&mut store, "c", Durability::Synced);
    store.close().unwrap();
    let mut store = home.open().unwrap();
    set(&mut store, "d", Durability::Synced);
    store.backup(&mut home.disk(), home.path("backup").to_str().unwrap()).unwrap().unwrap();
    set(&mut store, "e", Durability::Synced);
    drop(store);
    // Both have been opened more often than the home's own store.
    let (foreign, fork) = (Home::new(), home.copy());
    (0..9).for_each(|_| [&foreign, &fork].into_iter().for_each(|it| it.set_and_close("x")));
    let released = Home::released().read(DATABASE);
    let others =
        [vec![], older, home.read("backup"), foreign.read(DATABASE), fork.read(DATABASE), released];

    others.iter().for_each(|other| home.refuses(DATABASE, other));
    home.open().unwrap().close().unwrap();
    others.iter().for_each(|other| home.refuses(DATABASE, other));

    assert_eq!(home.keys(), ["a", "b", "c", "d", "e", "old"]);
}

#[test]
fn a_foreign_or_earlier_log_is_refused_even_without_the_position() {
    let home = Home::killed();
    let earlier = home.read(LOG);
    home.set_and_close("c");
    home.write(POSITION, &[]);

    home.refuses(LOG, &earlier);
    home.refuses(LOG, &Home::killed().read(LOG));
}

#[test]
fn a_part_of_the_last_log_does_not_hide_what_a_checkpoint_has_kept() {
    for closes in [false, true] {
        let home = Home::killed();
        let mut store = Store::open(&mut Hasty(home.disk(), 12)).unwrap();
        set(&mut store, "c", Durability::Synced);
        let (part, database) = (home.read(LOG), home.read(DATABASE));
        set(&mut store, "d", Durability::Written);
        match closes {
            true => store.close().unwrap(),
            false => {
                set(&mut store, "e", Durability::Written);
                drop(store);
            }
        }
        assert!(home.read(DATABASE) != database, "there was no checkpoint");

        home.refuses(LOG, &part);
    }
}

#[test]
fn a_database_that_is_replaced_while_in_use_is_not_checkpointed() {
    let home = Home::killed();
    let older = home.read(DATABASE);
    let mut store = home.open().unwrap();
    set(&mut store, "c", Durability::Synced);
    home.write(DATABASE, &older);

    assert!(matches!(store.close(), Err(StoreError::Lost(_))));
    assert!(matches!(home.open(), Err(StoreError::Lost(_))));
}

#[test]
fn a_store_that_has_only_been_looked_at_may_be_replaced() {
    let (home, other) = (Home::new(), Home::new());
    home.open().unwrap().close().unwrap();
    other.set_and_close("a");

    home.write(DATABASE, &other.read(DATABASE));

    assert_eq!(home.keys(), ["a"]);
}

#[test]
fn a_changed_byte_anywhere_in_a_store_or_a_backup_is_found_and_never_served() {
    let home = Home::new();
    let mut store = home.open().unwrap();
    set(&mut store, "a", Durability::Synced);
    store.backup(&mut home.disk(), home.path("backup").to_str().unwrap()).unwrap().unwrap();
    store.close().unwrap();

    for sound in [home.read(DATABASE), home.read("backup")] {
        let trailer = sound.len() - 12..sound.len();
        for at in (0..100).chain((100..sound.len()).step_by(1021)).chain(trailer) {
            let home = Home::new();
            home.write(DATABASE, &flipped(&sound, at));
            let found = home.open().and_then(|mut store| {
                assert_eq!(get(&mut store, "a")?, Some(value("a")), "byte {at}");
                store.verify()
            });
            assert!(found.is_err_and(|it| !matches!(it, StoreError::Unavailable(_))), "byte {at}");
        }
    }
}

#[test]
fn a_page_in_the_wrong_place_is_found() {
    let home = Home::new();
    ["a", "b"].into_iter().for_each(|key| home.set_and_close(key));
    let mut bytes = home.read(DATABASE);
    // The last pages of two values differ only in their letters.
    let last_page = |letter| {
        bytes.chunks(PAGE).position(|page| page[..4] == [0; 4] && page[4..7].contains(&letter))
    };
    let (from, to) = (last_page(b'a').unwrap() * PAGE, last_page(b'b').unwrap() * PAGE);
    bytes.copy_within(from..from + PAGE, to);
    home.write(DATABASE, &bytes);

    assert!(is_corrupt(get(&mut home.open().unwrap(), "b")));
}

#[test]
fn damage_under_an_open_store_is_found_by_verify_and_is_not_backed_up() {
    for (name, text) in [(DATABASE, b"<old>"), (LOG, b"<new>")] {
        let home = Home::killed();
        let mut store = home.open().unwrap();
        set(&mut store, "new", Durability::Synced);
        store.verify().unwrap();
        let bytes = home.read(name);
        home.write(name, &flipped(&bytes, bytes.windows(5).rposition(|it| it == text).unwrap()));

        assert!(is_corrupt(store.verify()), "{name}");
    }

    let home = Home::new();
    home.set_and_close("a");
    let bytes = home.read(DATABASE);
    home.write(DATABASE, &flipped(&bytes, bytes.len() - 100));
    let backup = home.path("backup");
    assert!(is_corrupt(home.open().unwrap().backup(&mut home.disk(), backup.to_str().unwrap())));
}

#[test]
fn plain_sqlite_may_read_a_killed_store_and_checkpoint_it() {
    let home = Home::killed();

    let db = Connection::open(home.path(DATABASE)).unwrap();
    assert_eq!(db.query_row("SELECT count(*) FROM kv", [], |row| row.get(0)), Ok(3));
    db.close().unwrap();

    assert!(!home.path(LOG).exists());
    assert_eq!(home.keys(), ["a", "b", "old"]);
}

#[test]
fn a_torn_frame_that_lacks_only_its_page_checksum_is_recovered() {
    let home = Home::killed();
    let log = home.read(LOG);

    home.write(LOG, &[&log[..log.len() - 12], &[0; 12]].concat());

    assert_eq!(home.keys(), ["a", "b", "old"]);
}

#[test]
fn a_folder_that_an_earlier_copy_of_itself_was_put_over_is_refused() {
    let home = Home::new();
    home.set_and_close("old");
    let put = |files: &[Vec<u8>; 3]| {
        [DATABASE, LOG, POSITION].iter().zip(files).for_each(|(name, it)| home.write(name, it));
    };
    let earlier = home.files();
    home.set_and_close("new");
    let latest = home.files();

    put(&earlier);
    assert!(matches!(home.open().err(), Some(StoreError::Lost(_))));
    put(&latest);
    assert_eq!(home.keys(), ["new", "old"]);
}

#[test]
fn a_copy_is_one_until_it_is_marked_and_a_renamed_store_is_none() {
    let home = Home::killed();
    let (copy, renamed) = (home.copy(), Home::new());
    for name in [DATABASE, LOG, POSITION] {
        fs::rename(home.path(name), renamed.path(name)).unwrap();
    }

    assert!(!renamed.open().unwrap().is_copy());
    assert!(copy.open().unwrap().is_copy());
    let mut store = copy.open().unwrap();
    assert!(store.is_copy());
    store.mark_moved().unwrap();
    store.commit(Durability::Written).unwrap();
    drop(store);
    assert!(!copy.open().unwrap().is_copy());
}

impl Home {
    /// With the store of release 0.1.0, which has format 1.
    fn released() -> Home {
        let home = Home::new();
        home.write(DATABASE, include_bytes!("../../basal-module/tests/stores/0.1.0.db"));
        home
    }
}

#[test]
fn a_killed_store_of_format_1_keeps_its_log_is_no_copy_and_gets_checksums() {
    let home = Home::released();
    let db = Connection::open(home.path(DATABASE)).unwrap();
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).unwrap();
    db.execute_batch("PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; DELETE FROM kv")
        .unwrap();
    db.execute("INSERT INTO kv VALUES (1, 0, 'a', NULL, ?)", [value("a").text()]).unwrap();
    drop(db);
    home.refuses(DATABASE, &[]);
    let log = home.read(LOG);

    assert_eq!(home.keys(), ["a"]);

    home.refuses(LOG, &log);

    let mut store = home.open().unwrap();
    assert_eq!((store.verify(), store.is_copy()), (Ok(9), false));
    store.close().unwrap();
    let bytes = home.read(DATABASE);
    home.write(
        DATABASE,
        &flipped(&bytes, bytes.windows(6).rposition(|it| it == b"<a><a>").unwrap()),
    );
    assert!(is_corrupt(get(&mut home.open().unwrap(), "a")));
}
