//! On Windows, subc's client needs a newer Rust than basal does, so there basal joins no fleet.

use basal_core::calls::Dispatch;
use basal_core::manifest::Tool;
use basal_core::reply::Reply;
use basal_core::{Failure, Install};
use basal_runtime::Handle;

/// It has no values.
pub enum Fleet {}

impl Fleet {
    pub async fn perform(&self, _: &Handle, _: &Dispatch) -> Option<Reply> {
        match *self {}
    }

    pub async fn catalog(&self, _: &str) -> Result<Vec<Tool>, Failure> {
        match *self {}
    }

    pub async fn vouch(&self, _: &Handle, _: &Install) -> Option<bool> {
        match *self {}
    }

    pub async fn aliases(&self, _: &str) -> Result<Vec<String>, Failure> {
        match *self {}
    }
}
