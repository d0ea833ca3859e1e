//! The store as release 0.1.0 would have left it: no checksums, no identity and no position file.

use rusqlite::config::DbConfig;
use rusqlite::types::Value;
use rusqlite::{Connection, Result, params_from_iter};

use super::files::Files;
use super::{probe, vfs};

const SCHEMA: &str = include_str!("../../../crates/basal-store/src/format-1.sql");

/// The schema is in the database and the rows are in the log, as after a kill.
pub fn rewrite(files: Files) -> Result<Files> {
    let old = open(files)?;
    // SQLite's own table last, since inserts into the others change it.
    let sql = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name != 'identity'
               ORDER BY name = 'sqlite_sequence'";
    let names: Vec<String> =
        old.prepare(sql)?.query_map([], |it| it.get(0))?.collect::<Result<_>>()?;
    let tables = names.iter().map(|name| rows(&old, name)).collect::<Result<Vec<_>>>()?;
    drop(old);

    let new = open(Files::default())?;
    new.execute_batch("PRAGMA journal_mode = WAL")?;
    new.execute_batch(&format!("BEGIN; {SCHEMA} PRAGMA user_version = 1; COMMIT"))?;
    new.execute_batch("PRAGMA wal_checkpoint(TRUNCATE); BEGIN")?;
    for (name, rows) in names.iter().zip(tables) {
        new.execute(&format!("DELETE FROM {name}"), [])?;
        let columns = new.prepare(&format!("SELECT * FROM {name}"))?.column_count();
        for mut row in rows {
            row.truncate(columns);
            let marks = vec!["?"; row.len()].join(", ");
            new.execute(&format!("INSERT INTO {name} VALUES ({marks})"), params_from_iter(row))?;
        }
    }
    new.execute_batch("COMMIT")?;
    drop(new);
    Ok(probe::with_copy(|files| files.copy(false)))
}

fn open(files: Files) -> Result<Connection> {
    probe::forget();
    probe::with_copy(|copy| *copy = files);
    let db = vfs::connect_without_checksums()?;
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    db.execute_batch("PRAGMA locking_mode = EXCLUSIVE; PRAGMA temp_store = MEMORY")?;
    Ok(db)
}

fn rows(db: &Connection, table: &str) -> Result<Vec<Vec<Value>>> {
    let mut select = db.prepare(&format!("SELECT * FROM {table}"))?;
    let columns = select.column_count();
    select.query_map([], |row| (0..columns).map(|at| row.get(at)).collect())?.collect()
}
