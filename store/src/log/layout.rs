//! How the bytes of records lie in a segment's file.
//!
//! A segment's file is used again and again, because overwriting syncs much faster than appending.
//! So each sector begins with a *stamp*, which names the use that wrote it, and a sector of an
//! earlier use reads as zeros. A recycled file therefore looks like a new one, and a sector that a
//! crash kept from the disk can be told from one that is damaged.
//!
//! An *offset* counts only the bytes of records. A *file offset* counts the stamps too.

/// What a disk writes whole or not at all.
pub const SECTOR_BYTES: usize = 512;
const STAMP_BYTES: usize = 8;

#[derive(Clone, Copy)]
pub struct Layout {
    stamp: Option<[u8; STAMP_BYTES]>,
}

impl Layout {
    /// The layout of the segments that formats 1 and 2 wrote, which were never recycled.
    pub const UNSTAMPED: Self = Self { stamp: None };

    pub fn stamped(segment: u64) -> Self {
        Self { stamp: Some(stamp_of(segment)) }
    }

    pub fn is_stamped(self) -> bool {
        self.stamp.is_some()
    }

    fn stamp_bytes(self) -> usize {
        self.stamp.map_or(0, |stamp| stamp.len())
    }

    /// How many bytes of records a sector holds.
    pub fn payload_bytes(self) -> usize {
        SECTOR_BYTES - self.stamp_bytes()
    }

    /// A header takes one unit, and a body is padded to whole units, so that no header lies across
    /// two sectors.
    pub fn unit_bytes(self) -> usize {
        self.payload_bytes() / 8
    }

    /// What a record takes of its segment.
    pub fn span(self, body_bytes: u64) -> u64 {
        let unit = self.unit_bytes() as u64;
        body_bytes.div_ceil(unit).saturating_add(1).saturating_mul(unit)
    }

    /// The file offset at which the bytes before `offset` end.
    pub fn file_offset(self, offset: u64) -> u64 {
        offset + offset.div_ceil(self.payload_bytes() as u64) * self.stamp_bytes() as u64
    }

    /// The offset of the first byte of records that is not before `file_offset`.
    pub fn offset(self, file_offset: u64) -> u64 {
        let sector = SECTOR_BYTES as u64;
        let within = (file_offset % sector).saturating_sub(self.stamp_bytes() as u64);
        file_offset / sector * self.payload_bytes() as u64 + within
    }

    /// Appends to `sectors` what the file has for the bytes of records at `offset`.
    pub fn frame(self, sectors: &mut Vec<u8>, offset: u64, bytes: &[u8]) {
        let Some(stamp) = self.stamp else { return sectors.extend_from_slice(bytes) };
        let room = offset.next_multiple_of(self.payload_bytes() as u64) - offset;
        let (first, rest) = bytes.split_at(usize::try_from(room).unwrap_or(0).min(bytes.len()));
        sectors.extend_from_slice(first);
        for payload in rest.chunks(self.payload_bytes()) {
            sectors.extend_from_slice(&stamp);
            sectors.extend_from_slice(payload);
        }
    }

    /// Leaves only the bytes of records in `sectors`, which begins at the start of a sector.
    pub fn unframe(self, sectors: &mut Vec<u8>) {
        let Some(own) = self.stamp else { return };
        let mut end = 0;
        for start in (0..sectors.len()).step_by(SECTOR_BYTES) {
            let Some(&stamp) = sectors[start..].first_chunk() else { break };
            let payload = start + STAMP_BYTES..sectors.len().min(start + SECTOR_BYTES);
            let next_end = end + payload.len();
            // A damaged stamp is no other use's, so it hides nothing from the checksums.
            if stamp != own && stamp == stamp_of(u64::from_be_bytes(stamp) >> 32) {
                sectors[end..next_end].fill(0);
            } else {
                sectors.copy_within(payload, end);
            }
            end = next_end;
        }
        sectors.truncate(end);
    }

    /// How many of the sectors that a body at `offset` touches get only zeros from it.
    pub fn count_blanks<'a>(self, body: impl IntoIterator<Item = &'a [u8]>, offset: u64) -> u64 {
        let payload = self.payload_bytes();
        let mut room = payload - usize::try_from(offset % payload as u64).unwrap_or(0);
        let mut blanks = 0;
        // Whether the current sector is blank so far, once the body has reached it.
        let mut is_sector_blank = None;
        for mut part in body {
            while !part.is_empty() {
                let (piece, rest) = part.split_at(room.min(part.len()));
                is_sector_blank = Some(is_sector_blank.unwrap_or(true) && is_blank(piece));
                room -= piece.len();
                if room == 0 {
                    blanks += u64::from(is_sector_blank.take() == Some(true));
                    room = payload;
                }
                part = rest;
            }
        }
        blanks + u64::from(is_sector_blank == Some(true))
    }
}

/// The low half of a segment's number, and then its complement.
fn stamp_of(segment: u64) -> [u8; STAMP_BYTES] {
    (segment << 32 | !segment & u64::from(u32::MAX)).to_be_bytes()
}

pub fn is_blank(bytes: &[u8]) -> bool {
    bytes.first().is_none_or(|first| *first == 0)
        && bytes.chunks(SECTOR_BYTES).all(|part| part == &[0; SECTOR_BYTES][..part.len()])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn framed(layout: Layout, bytes: &[u8]) -> Vec<u8> {
        let mut sectors = Vec::new();
        for (piece, offset) in bytes.chunks(100).zip((0..).step_by(100)) {
            layout.frame(&mut sectors, offset, piece);
        }
        sectors
    }

    #[test]
    fn framed_bytes_come_back_and_their_offsets_agree() {
        for layout in [Layout::UNSTAMPED, Layout::stamped(7)] {
            for size in [0, 1, 503, 504, 505, 512, 1008, 3000] {
                let bytes: Vec<_> = (1..=u8::MAX).cycle().take(size).collect();
                let mut sectors = framed(layout, &bytes);
                assert_eq!(layout.file_offset(size as u64), sectors.len() as u64);
                assert_eq!(layout.offset(sectors.len() as u64), size as u64);
                layout.unframe(&mut sectors);
                assert_eq!(sectors, bytes);
            }
        }
    }

    #[test]
    fn a_sector_of_an_earlier_use_is_blank_and_one_with_a_flipped_stamp_is_not() {
        let mut old = framed(Layout::stamped(6), &[1; 600]);
        Layout::stamped(7).unframe(&mut old);
        assert_eq!(old, [0; 600]);
        for bit in 0..STAMP_BYTES * 8 {
            let mut sectors = framed(Layout::stamped(7), &[1; 600]);
            sectors[bit / 8] ^= 1 << (bit % 8);
            Layout::stamped(7).unframe(&mut sectors);
            assert_eq!(sectors, [1; 600]);
        }
    }

    #[test]
    fn blanks_are_counted_alike_however_a_body_is_split() {
        let mut body = vec![0; 2000];
        body[700] = 1;
        for part_bytes in [1, 7, 504, 2000] {
            assert_eq!(Layout::stamped(1).count_blanks(body.chunks(part_bytes), 63), 4);
        }
    }
}
