//! Reads text from files and standard input, as editors and shells save it.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

use anyhow::{Context, Result, ensure};

/// Some ten million tokens. Tokenizing takes about a hundred times a text's size in memory.
const MOST_BYTES: u64 = 32 << 20;

/// A batch of lines ends once it has so much.
const BATCH_BYTES: usize = 1 << 20;

/// A file, or standard input for `-`. Its text loses the byte order mark and the carriage returns of Windows.
pub struct TextFile {
    input: Box<dyn BufRead>,
    /// What errors call it.
    pub name: String,
}

pub fn read_text(path: &Path) -> Result<String> {
    TextFile::open(path)?.rest()
}

impl TextFile {
    pub fn open(path: &Path) -> Result<Self> {
        if path == Path::new("-") {
            return Ok(Self { input: Box::new(io::stdin().lock()), name: "standard input".into() });
        }
        let name = path.display().to_string();
        let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
        Ok(Self { input: Box::new(BufReader::new(file)), name })
    }

    /// Up to so many of the next lines, and none at the end. The limit is then on a line, not on the file.
    pub fn lines(&mut self, most: usize) -> Result<Vec<String>> {
        // UTF-16 cannot be cut at a byte, so it is read whole.
        if let Ok([0xff | 0xfe, ..]) = self.input.fill_buf() {
            self.input = Box::new(io::Cursor::new(self.rest()?));
        }
        let mut bytes = Vec::new();
        for _ in 0..most {
            let read = self.input.by_ref().take(MOST_BYTES + 1).read_until(b'\n', &mut bytes);
            if read.with_context(|| format!("cannot read {}", self.name))? == 0 || bytes.len() > BATCH_BYTES {
                break;
            }
        }
        Ok(self.decode(&bytes)?.lines().map(String::from).collect())
    }

    fn rest(&mut self) -> Result<String> {
        let mut bytes = Vec::new();
        let read = self.input.by_ref().take(MOST_BYTES + 1).read_to_end(&mut bytes);
        read.with_context(|| format!("cannot read {}", self.name))?;
        self.decode(&bytes)
    }

    fn decode(&self, bytes: &[u8]) -> Result<String> {
        let name = &self.name;
        ensure!(bytes.len() as u64 <= MOST_BYTES, "{name} has more than {} MiB; shorten it", MOST_BYTES >> 20);
        let (text, is_whole) = blueshift::internal::decode_text(bytes.into());
        // UTF-16 with no mark is refused, since its lines would be cut at the wrong byte.
        ensure!(is_whole && !bytes.iter().take(2).any(|&byte| byte == 0), "{name} is not UTF-8 text; save it as that");
        Ok(text.replace("\r\n", "\n"))
    }
}
