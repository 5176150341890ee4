//! Where one thing ends and the next begins: below TLS, and inside it.

/// The toolkit's buffers hold 64,000 bytes, so no client sends more at once.
const LARGEST: usize = 64 << 10;
const DER_SEQUENCE: u8 = 0x30;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this is not GRAM: {0}")]
pub struct Malformed(pub &'static str);

/// What some bytes begin with, and how many it takes up. `None` until enough have come.
pub type Split<T> = Result<Option<(T, usize)>, Malformed>;

/// Leaves bare TLS records. A GSI client puts a length before some of its flights, and not others.
#[derive(Clone, Copy, Debug, Default)]
pub enum Unframer {
    #[default]
    Between,
    /// A length is dropped, and a record's header kept. Both end in the size of what follows.
    Header {
        is_record: bool,
        missing: u8,
        size: u32,
    },
    Body {
        missing: usize,
    },
}

impl Unframer {
    /// Moves the bytes that are TLS to the front, and says how many they are.
    pub fn strip(&mut self, bytes: &mut [u8]) -> usize {
        let (mut read, mut kept) = (0, 0);
        while let Some(&byte) = bytes.get(read) {
            let (length, is_tls) = self.step(byte, bytes.len() - read);
            if is_tls {
                bytes.copy_within(read..read + length, kept);
                kept += length;
            }
            read += length;
        }
        kept
    }

    fn step(&mut self, byte: u8, available: usize) -> (usize, bool) {
        let body = |missing| if missing == 0 { Self::Between } else { Self::Body { missing } };
        match *self {
            Self::Between => {
                let is_record = (20..=26).contains(&byte);
                let missing = if is_record { 4 } else { 3 };
                *self = Self::Header { is_record, missing, size: byte.into() };
                (1, is_record)
            }
            Self::Header { is_record, missing, size } => {
                let size = size << 8 | u32::from(byte);
                *self = match missing {
                    ..=1 if is_record => body(usize::from(size as u16)),
                    ..=1 => body(size as usize),
                    _ => Self::Header { is_record, missing: missing - 1, size },
                };
                (1, is_record)
            }
            Self::Body { missing } => {
                let length = missing.min(available);
                *self = body(missing - length);
                (length, true)
            }
        }
    }
}

/// A delegated certificate, which has only DER's own length.
pub fn split_certificate(bytes: &[u8]) -> Split<Vec<u8>> {
    match *bytes {
        [DER_SEQUENCE, 0x82, high, low, ..] => {
            piece(bytes, 0, 4 + usize::from(u16::from_be_bytes([high, low])))
        }
        [DER_SEQUENCE, 0x81, length, ..] => piece(bytes, 0, 3 + usize::from(length)),
        [] | [DER_SEQUENCE] | [DER_SEQUENCE, 0x81 | 0x82, ..] => Ok(None),
        _ => Err(Malformed("a certificate was expected")),
    }
}

/// What follows a length of four bytes, as in a renewal.
pub fn split_token(bytes: &[u8]) -> Split<Vec<u8>> {
    let Some(length) = bytes.first_chunk() else { return Ok(None) };
    piece(bytes, 4, u32::from_be_bytes(*length) as usize)
}

fn piece(bytes: &[u8], start: usize, length: usize) -> Split<Vec<u8>> {
    if length > LARGEST {
        return Err(Malformed("a message is over 64 KiB"));
    }
    Ok(bytes.get(start..start + length).map(|piece| (piece.into(), start + length)))
}

/// A request. It only looks like HTTP: a ping's target has no leading slash.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Post {
    pub target: String,
    /// The name by which the client knows us.
    pub host: String,
    pub body: Vec<u8>,
}

impl Post {
    pub fn split(bytes: &[u8]) -> Split<Self> {
        const LONGEST_HEAD: usize = 4 << 10;
        let mut windows = bytes.windows(4).take(LONGEST_HEAD);
        let Some(end) = windows.position(|window| window == b"\r\n\r\n") else {
            let may_come = bytes.len() < LONGEST_HEAD + 3;
            return if may_come { Ok(None) } else { Err(Malformed("its head is over 4 KiB")) };
        };
        let head = str::from_utf8(&bytes[..end]).map_err(|_| Malformed("its head is not text"))?;
        let first = head.lines().next().and_then(|line| line.strip_prefix("POST "));
        let (target, _) =
            first.and_then(|it| it.rsplit_once(" HTTP/1.")).ok_or(Malformed("it is no POST"))?;
        let header = |wanted: &str| {
            let mut headers = head.lines().skip(1).filter_map(|line| line.split_once(':'));
            headers.find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, it)| it.trim())
        };
        if header("Content-Type") != Some(super::CONTENT_TYPE) {
            return Err(Malformed("it has another Content-Type"));
        }
        let length = header("Content-Length").and_then(|length| length.parse().ok());
        let body = piece(bytes, end + 4, length.ok_or(Malformed("it has no Content-Length"))?)?;
        let (target, host) = (target.into(), header("Host").unwrap_or_default().into());
        Ok(body.map(|(body, used)| (Self { target, host, body }, used)))
    }
}
