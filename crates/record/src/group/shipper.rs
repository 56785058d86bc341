//! The thread that sends a machine's checkpoints to its group's saver, in pieces.

use super::host::Post;
use super::letter::{Content, Letter, News, Piece};
use crate::job::{Destination, Job, Unloader};
use crate::servant::Servant;
use simuboost_run::Result;
use simuboost_store::{Page, PageIndex, Plane};
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};

const PIECE_BYTES: usize = 1 << 20;
const PIECE_BLOCKS: usize = 1 << 16;

pub(super) struct Shipper {
    pub jobs: Sender<Job>,
    _thread: Servant,
}

impl Shipper {
    pub(super) fn start(machine: usize, post: &Post) -> Result<Self> {
        let ((jobs, queue), post, mut unloader) = (channel(), Arc::clone(post), Unloader::default());
        let ship = move || {
            for job in queue {
                let open =
                    || Parcel { machine, post: &post, plane: Plane::Ram, indices: Vec::new(), pages: Vec::new() };
                let unloaded = unloader.unload(&job, open, &mut Vec::new());
                // The disk must be thawed before the next cut can be ordered.
                drop(job);
                match unloaded {
                    Ok(Some((cut, mut parcel))) => parcel.send(Piece::Last(cut.into()), Vec::new()),
                    Ok(None) => return,
                    Err(error) => return post(Letter::new(machine, Content::News(News::Failed(error.to_string())))),
                }
                unloader.stored();
            }
        };
        Ok(Self { jobs, _thread: Servant::start("shipper", ship)? })
    }
}

/// Gathers the pages of one plane.
struct Parcel<'a> {
    machine: usize,
    post: &'a Post,
    plane: Plane,
    indices: Vec<PageIndex>,
    pages: Vec<u8>,
}

impl Parcel<'_> {
    fn flush(&mut self) {
        if !self.indices.is_empty() {
            let content = Content::Piece(Piece::Pages(self.plane, std::mem::take(&mut self.indices)));
            (self.post)(Letter { machine: self.machine, content, body: std::mem::take(&mut self.pages) });
        }
    }

    fn send(&mut self, piece: Piece, body: Vec<u8>) {
        self.flush();
        (self.post)(Letter { machine: self.machine, content: Content::Piece(piece), body });
    }
}

impl Destination for Parcel<'_> {
    fn base_blocks_read(&mut self, blocks: &[PageIndex]) -> Result<()> {
        blocks.chunks(PIECE_BLOCKS).for_each(|blocks| self.send(Piece::BaseBlocksRead(blocks.into()), Vec::new()));
        Ok(())
    }

    fn put(&mut self, plane: Plane, index: PageIndex, page: &Page) -> Result<()> {
        if plane != self.plane || self.pages.len() >= PIECE_BYTES {
            self.flush();
        }
        self.plane = plane;
        self.indices.push(index);
        self.pages.extend_from_slice(page);
        Ok(())
    }

    fn attach(&mut self, name: &str, bytes: &[u8]) -> Result<()> {
        for part in bytes.chunks(PIECE_BYTES).chain(bytes.is_empty().then_some(bytes)) {
            self.send(Piece::Attachment(name.into()), part.into());
        }
        Ok(())
    }
}
