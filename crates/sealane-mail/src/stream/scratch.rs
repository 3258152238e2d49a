use std::fs::File;
use std::io::{self, BufRead, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::{Reader, Source};
use crate::crypto::content::Scrambler;

const PAGE: usize = 256 * 1024;
const PAGES_IN_MEMORY: usize = 16;

/// Holds a message that has to be read again. The first 4 MiB stay in memory; the rest goes to a file with no name,
/// encrypted under a key that dies with this value.
pub(crate) struct Scratch {
    folder: PathBuf,
    in_memory: Vec<Vec<u8>>,
    on_disk: Option<(File, Scrambler)>,
    pages_on_disk: u64,
    last: Vec<u8>,
}

impl Scratch {
    /// The file, if one is needed, is made in `folder`, or failing that in the system's temporary folder.
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), in_memory: Vec::new(), on_disk: None, pages_on_disk: 0, last: Vec::new() }
    }

    /// Reads what was written, from its start.
    pub fn reader(&self) -> impl BufRead + '_ {
        Reader::new(Pages { scratch: self, next: 0 })
    }

    fn store_page(&mut self) -> io::Result<()> {
        if self.in_memory.len() < PAGES_IN_MEMORY {
            self.in_memory.push(std::mem::replace(&mut self.last, Vec::with_capacity(PAGE)));
            return Ok(());
        }
        let (file, scrambler) = match &mut self.on_disk {
            Some(on_disk) => on_disk,
            none => {
                none.insert((tempfile::tempfile_in(&self.folder).or_else(|_| tempfile::tempfile())?, Scrambler::new()))
            }
        };
        scrambler.apply(self.pages_on_disk, &mut self.last);
        file.write_all(&self.last).map_err(crate::error::at(&self.folder))?;
        self.pages_on_disk += 1;
        self.last.clear();
        Ok(())
    }
}

impl Write for Scratch {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.last.len() == PAGE {
            self.store_page()?;
        }
        let count = bytes.len().min(PAGE - self.last.len());
        self.last.extend_from_slice(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Pages<'a> {
    scratch: &'a Scratch,
    next: usize,
}

impl Source for Pages<'_> {
    fn produce(&mut self, piece: &mut Vec<u8>) -> io::Result<bool> {
        let Scratch { in_memory, on_disk, pages_on_disk, last, .. } = self.scratch;
        let number = self.next.saturating_sub(in_memory.len()) as u64;
        match (in_memory.get(self.next), on_disk) {
            (Some(page), _) => piece.extend_from_slice(page),
            (None, Some((file, scrambler))) if number < *pages_on_disk => {
                piece.resize(PAGE, 0);
                file.read_exact_at(piece, number * PAGE as u64)?;
                scrambler.apply(number, piece);
            }
            _ => {
                piece.extend_from_slice(last);
                return Ok(false);
            }
        }
        self.next += 1;
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn what_is_on_disk_is_scrambled_and_reads_back_twice() {
        for length in [0, PAGE, PAGE * PAGES_IN_MEMORY + 1, PAGE * (PAGES_IN_MEMORY + 2) + 5] {
            let content: Vec<u8> = b"secret ".iter().copied().cycle().take(length).collect();
            let mut scratch = Scratch::new(&std::env::temp_dir());
            scratch.write_all(&content).unwrap();
            for _ in 0..2 {
                let mut read = Vec::new();
                scratch.reader().read_to_end(&mut read).unwrap();
                assert!(read == content, "{length}");
            }
            assert_eq!(scratch.on_disk.is_some(), length > PAGE * (PAGES_IN_MEMORY + 1));
            if let Some((file, _)) = &scratch.on_disk {
                let mut page = vec![0; PAGE];
                file.read_exact_at(&mut page, 0).unwrap();
                assert!(memchr::memmem::find(&page, b"secret").is_none());
            }
        }
    }
}
