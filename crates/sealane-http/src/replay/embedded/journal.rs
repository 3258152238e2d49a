//! The pairs on disk: files of fixed-size records, written through a memory map.
//!
//! A write costs no system call, yet is the kernel's at once, so it outlives the process. It does not outlive the
//! machine unless `sync` has run: see `state`.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use memmap2::MmapMut;

use super::table::Pair;

/// A fingerprint (12 bytes), then the owner and the expiry, each a big-endian u32. An expiry of 0 is no record.
const RECORD: usize = 20;
const RECORDS_PER_FILE: usize = 50_000;

struct Segment {
    number: u64,
    latest_expiry: u32,
}

pub(super) struct Journal {
    folder: PathBuf,
    /// In the order written. If there is a map, it is of the last one.
    segments: Vec<Segment>,
    map: Option<(MmapMut, usize)>,
    next_number: u64,
}

impl Journal {
    pub(super) fn open(folder: &Path, mut found: impl FnMut(Pair)) -> io::Result<Self> {
        let mut journal = Self { folder: folder.into(), segments: Vec::new(), map: None, next_number: 0 };
        for entry in fs::read_dir(folder)? {
            let name = entry?.file_name();
            let Some(number) = name.to_str().and_then(|name| name.strip_prefix("pairs-")?.parse().ok()) else {
                continue;
            };
            let mut latest_expiry = 0;
            for record in fs::read(journal.path(number))?.as_chunks::<RECORD>().0 {
                let word = |at: usize| u32::from_be_bytes(*record[at..].first_chunk().expect("it is in the record"));
                let pair =
                    Pair { fingerprint: *record.first_chunk().expect("12 bytes"), owner: word(12), expires: word(16) };
                if pair.expires != 0 {
                    latest_expiry = latest_expiry.max(pair.expires);
                    found(pair);
                }
            }
            journal.segments.push(Segment { number, latest_expiry });
            journal.next_number = journal.next_number.max(number + 1);
        }
        Ok(journal)
    }

    fn path(&self, number: u64) -> PathBuf {
        self.folder.join(format!("pairs-{number}"))
    }

    pub(super) fn append(&mut self, pair: &Pair) -> io::Result<()> {
        if self.map.as_ref().is_none_or(|(map, used)| *used == map.len()) {
            self.map = None;
            self.map = Some((self.begin_segment()?, 0));
        }
        let ((map, used), segment) = self.map.as_mut().zip(self.segments.last_mut()).expect("one was just begun");
        let record = &mut map[*used..*used + RECORD];
        record[..12].copy_from_slice(&pair.fingerprint);
        record[12..16].copy_from_slice(&pair.owner.to_be_bytes());
        record[16..].copy_from_slice(&pair.expires.to_be_bytes());
        *used += RECORD;
        segment.latest_expiry = segment.latest_expiry.max(pair.expires);
        Ok(())
    }

    fn begin_segment(&mut self) -> io::Result<MmapMut> {
        let path = self.path(self.next_number);
        let file = File::options().read(true).write(true).create(true).truncate(true).open(&path)?;
        // Really writing the zeros makes a full disk an error here, instead of a signal at a later store to the map.
        io::Write::write_all(&mut &file, &vec![0; RECORD * RECORDS_PER_FILE])?;
        // SAFETY: the file is new, in a private folder that this process has locked, and nothing else resizes it.
        #[allow(unsafe_code)]
        let map = unsafe { MmapMut::map_mut(&file)? };
        self.segments.push(Segment { number: self.next_number, latest_expiry: 0 });
        self.next_number += 1;
        Ok(map)
    }

    /// Lets go of the files whose pairs all expire before `cutoff`: their paths, and their latest expiry.
    pub(super) fn detach_expired(&mut self, cutoff: u32) -> (Vec<PathBuf>, u32) {
        if self.segments.last().is_some_and(|segment| segment.latest_expiry < cutoff) {
            self.map = None;
        }
        let expired: Vec<_> = self.segments.extract_if(.., |segment| segment.latest_expiry < cutoff).collect();
        let latest = expired.iter().map(|segment| segment.latest_expiry).max().unwrap_or(0);
        (expired.iter().map(|segment| self.path(segment.number)).collect(), latest)
    }

    pub(super) fn sync(&mut self) -> io::Result<()> {
        if let Some((map, _)) = &self.map {
            map.flush()?;
        }
        self.segments.iter().try_for_each(|segment| File::open(self.path(segment.number))?.sync_all())
    }
}
