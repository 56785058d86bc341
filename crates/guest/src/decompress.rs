//! The compression formats that kernels and their modules come in.

use std::io::Read;

const MAX_BYTES: usize = 512 << 20;
const LZ4_LEGACY_MAGIC: [u8; 4] = [0x02, 0x21, 0x4c, 0x18];
const LZ4_LEGACY_BLOCK_BYTES: usize = 8 << 20;

/// Decodes the first stream in `bytes`. `None` if its format is unknown or it is damaged.
pub fn decompress(bytes: &[u8]) -> Option<Vec<u8>> {
    match bytes {
        [0x1f, 0x8b, ..] => read_all(flate2::read::GzDecoder::new(bytes)),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => read_all(lzma_rust2::XzReader::new(bytes, false)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => read_all(zstd::Decoder::new(bytes).ok()?.single_frame()),
        _ => lz4_legacy(bytes.strip_prefix(&LZ4_LEGACY_MAGIC)?),
    }
}

fn read_all(decoder: impl Read) -> Option<Vec<u8>> {
    let mut plain = Vec::new();
    decoder.take(MAX_BYTES as u64).read_to_end(&mut plain).ok()?;
    (plain.len() < MAX_BYTES).then_some(plain)
}

/// The format has no end mark; a kernel ends it with the total size, which reads as the length of a missing block.
fn lz4_legacy(mut blocks: &[u8]) -> Option<Vec<u8>> {
    let mut plain = Vec::new();
    while let Some((length, rest)) = blocks.split_first_chunk().filter(|(_, rest)| !rest.is_empty()) {
        let (block, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        plain.extend(lz4_flex::decompress(block, LZ4_LEGACY_BLOCK_BYTES).ok().filter(|_| plain.len() < MAX_BYTES)?);
        blocks = rest;
    }
    Some(plain)
}

#[cfg(test)]
mod tests {
    use std::io::{Seek, Write};
    use std::process::Command;

    use super::*;

    /// As a kernel's build does it: the tool's output, then the size.
    #[test]
    fn kernel_payloads_decode() {
        let plain: Vec<u8> = (0..40_000u32).flat_map(|number| (number % 233 + 0xe800).to_le_bytes()).collect();
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&plain).unwrap();
        for tool in [&["gzip", "-n"][..], &["xz", "--check=crc32", "--x86", "--lzma2"], &["zstd"], &["lz4", "-l"]] {
            file.rewind().unwrap();
            let Ok(output) = Command::new(tool[0]).args(&tool[1..]).stdin(file.try_clone().unwrap()).output() else {
                println!("SKIPPED: {} is not installed", tool[0]);
                continue;
            };
            let payload = [output.stdout, 160_000u32.to_le_bytes().into()].concat();
            assert!(decompress(&payload).as_ref() == Some(&plain), "{tool:?}");
            assert!(decompress(&payload[..payload.len() / 2]).is_none(), "{tool:?}");
        }
    }
}
