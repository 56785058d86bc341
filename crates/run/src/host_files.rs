//! Lists the host's files that a run holds, so that people know what they share.

use crate::{Result, Run, View, on};
use simuboost_guest::JOB_PATH;
use simuboost_hostview::FileExtent;
use simuboost_model::HostFile;
use simuboost_store::{PAGE_SIZE, Plane};

impl Run {
    /// By their paths. A file of which the guest has read nothing is left out. A run with no host view has none.
    pub fn host_files(&self) -> Result<Vec<HostFile>> {
        if self.description.host_view.is_none() {
            return Ok(Vec::new());
        }
        let last = self.store()?.checkpoint(self.last()?)?;
        let occupied = last.occupied(Plane::Disk)?;
        let blocks_before = |offset| occupied.partition_point(|block| block.0 * (PAGE_SIZE as u64) < offset) as u64;
        let describe = |file: FileExtent| {
            let blocks = blocks_before(file.range.end) - blocks_before(file.range.start);
            let held_bytes = file.bytes().min(blocks * PAGE_SIZE as u64);
            HostFile { path: file.path.display().to_string(), bytes: file.bytes(), held_bytes }
        };
        let extents = simuboost_hostview::files(&*View(last.clone()).whole_disk()).map_err(on("read", &self.dir))?;
        Ok(extents.into_iter().map(describe).filter(|file| file.held_bytes > 0 && file.path != JOB_PATH).collect())
    }
}
