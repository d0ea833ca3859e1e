//! Frames as bytes: a little-endian `u32` length, then the frame in postcard.

use serde::{Deserialize, Serialize};

use crate::MAX_FRAME_BYTES;

const HEADER_BYTES: usize = 4;

/// A buffer above this size is given back once it is empty.
const KEPT_CAPACITY: usize = 256 << 10;

#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error("a frame of {0} bytes is over the limit of {MAX_FRAME_BYTES}")]
    TooLarge(usize),
    #[error("a frame is malformed: {0}")]
    Malformed(#[from] postcard::Error),
    #[error("a frame has {0} bytes after its end")]
    Trailing(usize),
}

/// Appends one frame to `buffer`.
pub fn encode(frame: &impl Serialize, buffer: &mut Vec<u8>) {
    let header = buffer.len();
    buffer.extend_from_slice(&[0; HEADER_BYTES]);
    postcard::to_io(frame, &mut *buffer).expect("every frame can be written to memory");
    let length = u32::try_from(buffer.len() - header - HEADER_BYTES).unwrap_or(u32::MAX);
    buffer[header..][..HEADER_BYTES].copy_from_slice(&length.to_le_bytes());
}

/// Finds frames in a stream, however it was split. It holds only bytes that it was given.
#[derive(Debug, Default)]
pub struct Decoder {
    buffer: Vec<u8>,
    taken: usize,
}

impl Decoder {
    pub fn push(&mut self, bytes: &[u8]) {
        self.buffer.drain(..self.taken);
        self.taken = 0;
        if self.buffer.is_empty() {
            self.buffer.shrink_to(KEPT_CAPACITY);
        }
        self.buffer.extend_from_slice(bytes);
    }

    /// The next whole frame, if one has arrived. After an error the stream is of no further use.
    pub fn next_frame<'a, T: Deserialize<'a>>(&'a mut self) -> Result<Option<T>, FrameError> {
        let Some((header, rest)) = self.buffer[self.taken..].split_first_chunk() else {
            return Ok(None);
        };
        let length = u32::from_le_bytes(*header) as usize;
        if length > MAX_FRAME_BYTES {
            return Err(FrameError::TooLarge(length));
        }
        let Some(body) = rest.get(..length) else { return Ok(None) };
        self.taken += HEADER_BYTES + length;
        match postcard::take_from_bytes(body)? {
            (frame, []) => Ok(Some(frame)),
            (_, trailing) => Err(FrameError::Trailing(trailing.len())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::FromWorker;

    #[test]
    fn frames_survive_being_split_at_every_byte() {
        let frames = [
            FromWorker::Call { activation: 7, op: "kv.get", args: r#"{"key":"é"}"# },
            FromWorker::Idle { activation: 7 },
        ];
        let mut bytes = Vec::new();
        frames.iter().for_each(|frame| encode(frame, &mut bytes));

        let mut decoder = Decoder::default();
        let mut expected = frames.iter();
        for byte in bytes {
            decoder.push(&[byte]);
            if let Some(frame) = decoder.next_frame::<FromWorker>().unwrap() {
                assert_eq!(Some(&frame), expected.next());
            }
        }
        assert_eq!(expected.next(), None);
    }

    #[test]
    fn an_oversized_frame_is_refused_from_its_header_alone() {
        let mut decoder = Decoder::default();
        decoder.push(&(MAX_FRAME_BYTES as u32 + 1).to_le_bytes());
        assert!(matches!(decoder.next_frame::<FromWorker>(), Err(FrameError::TooLarge(_))));
    }
}
