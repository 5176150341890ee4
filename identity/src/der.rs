//! Just enough DER to reach the extensions that the `openssl` crate does not show.

pub const BOOLEAN: u8 = 0x01;
pub const INTEGER: u8 = 0x02;
pub const OCTET_STRING: u8 = 0x04;
pub const OID: u8 = 0x06;
pub const SEQUENCE: u8 = 0x30;
const EXTENSIONS: u8 = 0xa3;

/// The values that are still to be read.
#[derive(Clone, Copy)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Iterator for Reader<'a> {
    /// A tag and its contents.
    type Item = (u8, &'a [u8]);

    fn next(&mut self) -> Option<Self::Item> {
        let (&[tag, first], rest) = self.0.split_first_chunk()?;
        let (length, rest) = match first {
            0..=0x7f => (usize::from(first), rest),
            0x81..=0x83 => {
                let (digits, rest) = rest.split_at_checked(usize::from(first - 0x80))?;
                (digits.iter().fold(0, |length, &digit| length << 8 | usize::from(digit)), rest)
            }
            _ => return None,
        };
        let (contents, rest) = rest.split_at_checked(length)?;
        self.0 = rest;
        Some((tag, contents))
    }
}

impl<'a> Reader<'a> {
    /// Reads the next value only if it has this tag.
    pub fn accept(&mut self, tag: u8) -> Option<&'a [u8]> {
        self.0.first().filter(|&&next| next == tag)?;
        self.next().map(|(_, contents)| contents)
    }

    pub fn sequence(&mut self) -> Option<Self> {
        self.accept(SEQUENCE).map(Self)
    }

    /// The next value with its tag and length.
    pub fn whole(&mut self) -> Option<&'a [u8]> {
        let before = self.0;
        self.next()?;
        before.get(..before.len() - self.0.len())
    }

    /// Reads all that is left as extensions.
    pub fn extensions(mut self) -> Option<Vec<Extension<'a>>> {
        let mut extensions = Vec::new();
        while !self.0.is_empty() {
            let mut parts = self.sequence()?;
            extensions.push(Extension {
                oid: parts.accept(OID)?,
                critical: parts.flag(),
                value: Reader(parts.accept(OCTET_STRING)?),
            });
        }
        Some(extensions)
    }

    /// Reads a `BOOLEAN DEFAULT FALSE`.
    pub fn flag(&mut self) -> bool {
        self.accept(BOOLEAN).is_some_and(|value| value != [0])
    }
}

pub struct Extension<'a> {
    pub oid: &'a [u8],
    pub critical: bool,
    pub value: Reader<'a>,
}

/// `None` unless the whole certificate is DER. OpenSSL also takes BER, and an extension that it
/// sees must not be hidden from us.
pub fn extensions(certificate: &[u8]) -> Option<Vec<Extension<'_>>> {
    let mut fields = Reader(certificate).sequence()?.sequence()?;
    let Some((_, wrapped)) = fields.find(|(tag, _)| *tag == EXTENSIONS) else {
        return fields.0.is_empty().then(Vec::new);
    };
    Reader(wrapped).sequence()?.extensions()
}

pub fn encode(tag: u8, contents: &[u8]) -> Vec<u8> {
    let digits = contents.len().to_be_bytes().into_iter().skip_while(|digit| *digit == 0);
    let length = match (contents.len(), Vec::from_iter(digits)) {
        (short @ ..0x80, _) => vec![short as u8],
        (_, digits) => [vec![0x80 + digits.len() as u8], digits].concat(),
    };
    [&[tag], &length[..], contents].concat()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_indefinite_length_cannot_hide_the_extensions() {
        let fields = [&[INTEGER, 1, 7][..], &[EXTENSIONS, 0x80, SEQUENCE, 0, 0, 0]].concat();
        assert!(extensions(&encode(SEQUENCE, &encode(SEQUENCE, &fields))).is_none());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_value_reads_back_and_no_part_of_it_does(
            tag: u8,
            contents in prop::collection::vec(any::<u8>(), 0..400),
            cut: prop::sample::Index,
        ) {
            let encoded = encode(tag, &contents);
            prop_assert_eq!(Reader(&encoded).collect::<Vec<_>>(), [(tag, &contents[..])]);
            prop_assert_eq!(Reader(&encoded[..cut.index(encoded.len())]).next(), None);
        }
    }
}
