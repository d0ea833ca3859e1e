//! Loading what the core keeps in memory.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use basal_core::calls::Grants;
use basal_core::manifest::Manifest;
use basal_core::{Code, Install, InstallNumber, Numbers, Snapshot};

use crate::columns::{install_row, json, run_row};
use crate::{Result, Store, StoreError};

impl Store {
    pub fn snapshot(&mut self) -> Result<Snapshot> {
        self.query(|store| {
            let flows: Vec<basal_core::FlowRow> =
                store.rows("SELECT record FROM flows", [], |row| json(row, 0))?;
            let unfinished =
                store.rows("SELECT * FROM runs WHERE state > 0 AND state > 2", [], run_row)?;

            let of_flows = flows.iter().flat_map(|flow| [flow.approved, flow.pending]).flatten();
            let (mut installs, mut manifests) = (BTreeMap::new(), BTreeMap::new());
            for number in of_flows.chain(unfinished.iter().map(|run| run.install)) {
                if let Entry::Vacant(slot) = installs.entry(number) {
                    slot.insert(Arc::new(store.load_install(number, &mut manifests)?));
                }
            }

            let last = |table| {
                let sql = format!("SELECT ifnull(max(number), 0) FROM {table}");
                store.db.query_row(&sql, [], |row| row.get(0))
            };
            let last = Numbers {
                flow: last("flows")?,
                install: last("installs")?,
                run: last("runs")?,
                event: last("events")?,
            };
            Ok(Snapshot { flows, installs, unfinished, last })
        })
    }

    pub fn install(&mut self, number: InstallNumber) -> Result<Install> {
        self.query(|store| store.load_install(number, &mut BTreeMap::new()))
    }

    /// The bytes of a version, checked against the hash that was approved.
    pub fn code(&mut self, hash: &str) -> Result<Code> {
        self.query(|store| store.load_code(hash))
    }

    /// The instances of a package share its code, so `manifests` keeps each that was checked, by hash.
    fn load_install(
        &self,
        number: InstallNumber,
        manifests: &mut BTreeMap<String, Manifest>,
    ) -> Result<Install> {
        let row = self.row("SELECT * FROM installs WHERE number = ?", [number], install_row)?;
        let row = row.ok_or_else(|| StoreError::Corrupt(format!("install {number} is missing")))?;
        let manifest = match manifests.entry(row.code_hash.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(slot) => {
                let code = self.load_code(&row.code_hash)?;
                slot.insert(Manifest::parse(&code.manifest).map_err(StoreError::corrupt)?)
            }
        };
        let manifest = manifest.clone().bound(&row.binding).map_err(StoreError::corrupt)?;
        Ok(Install {
            number,
            flow: row.flow,
            code_hash: row.code_hash,
            card_id: row.card_id,
            grants: Grants { manifest, binding: row.binding },
        })
    }

    fn load_code(&self, hash: &str) -> Result<Code> {
        let sql = "SELECT script, manifest, libraries FROM code WHERE hash = ?";
        let code =
            self.row(sql, [hash], |row| Ok(Code::new(row.get(0)?, row.get(1)?, json(row, 2)?)))?;
        let is_pinned = |Code { manifest, libraries, .. }: &Code| {
            let check = |it: Manifest| it.libraries(libraries.clone(), &BTreeMap::new()).is_ok();
            libraries.is_empty() || Manifest::parse(manifest).is_ok_and(check)
        };
        code.filter(|code| code.hash == hash && is_pinned(code))
            .ok_or_else(|| StoreError::Corrupt(format!("the code with hash {hash} has changed")))
    }
}
