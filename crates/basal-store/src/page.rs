//! The checksum at the end of each page.
//!
//! SQLite sums a page for its log frame before the file layer sees it, so a checksum that is added
//! there would break the frame. Two more words follow the checksum, and cancel it in SQLite's sum.
//! The log thus stays valid for any SQLite, and a checkpoint by any SQLite leaves valid pages.

/// What SQLite is told to leave free in each page.
pub const TRAILER_BYTES: usize = 12;

/// The page number of a page in the log, where the file layer does not know it.
pub const UNNUMBERED: u32 = 0;

const _: () = assert!(cfg!(target_endian = "little"), "SQLite sums a frame in native words");

/// A CRC-32 of the page, and the three words of its trailer.
fn read(page: &[u8]) -> (u32, [u32; 3]) {
    let (body, trailer) = page.split_at(page.len() - TRAILER_BYTES);
    let trailer = trailer.as_chunks().0;
    let words @ [checksum, first, second] = [0, 1, 2].map(|at| u32::from_le_bytes(trailer[at]));
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(body);
    // Sealing does not change these sums, so the checksum can cover the trailer too.
    let sums = [first, second].map(|word| word.wrapping_add(checksum).to_le_bytes());
    hasher.update(sums.as_flattened());
    (hasher.finalize(), words)
}

/// Writes the checksum. It includes the page's number, so that a page in the wrong place fails.
pub fn seal(page: &mut [u8], number: u32) {
    let (crc, [old, first, second]) = read(page);
    let checksum = crc ^ number;
    // For each two words x and y, SQLite does `a += x + b; b += y + a`. The checksum is a y.
    let added = checksum.wrapping_sub(old);
    let trailer = [checksum, first.wrapping_sub(added), second.wrapping_sub(added)];
    let start = page.len() - TRAILER_BYTES;
    page[start..].copy_from_slice(trailer.map(u32::to_le_bytes).as_flattened());
}

/// A page that another program has copied from the log into the database is still unnumbered.
pub fn is_intact(page: &[u8], number: u32) -> bool {
    let (crc, [checksum, ..]) = read(page);
    [number, UNNUMBERED].contains(&(checksum ^ crc))
}

/// For a log frame from before a crash, which SQLite's sum has already checked. That sum does not
/// see the checksum, so a torn write may have left an earlier frame's, or none.
pub fn has_trailer(page: &[u8]) -> bool {
    let (_, [checksum, first, second]) = read(page);
    [first, second] == [checksum.wrapping_neg(); 2]
}
