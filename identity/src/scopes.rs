//! What a caller may do, in the words of the WLCG token profile.

use std::fmt;

use downbeat_schemas::Control;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Read,
    Create,
    Modify,
    Cancel,
}

impl Scope {
    pub const ALL: [Self; 4] = [Self::Read, Self::Create, Self::Modify, Self::Cancel];

    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "compute.read",
            Self::Create => "compute.create",
            Self::Modify => "compute.modify",
            Self::Cancel => "compute.cancel",
        }
    }

    pub fn to(control: Control) -> Self {
        if matches!(control, Control::Cancel) { Self::Cancel } else { Self::Modify }
    }
}

/// It is written as OAuth does, with spaces between.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Scopes(u8);

impl Scopes {
    pub const ALL: Self = Self(0b1111);

    /// Words that are no [`Scope`] are for other services.
    pub fn named<'a>(words: impl IntoIterator<Item = &'a str>) -> Self {
        let known = |word| Scope::ALL.into_iter().find(|scope| scope.name() == word);
        Self(words.into_iter().filter_map(known).fold(0, |set, scope| set | 1 << scope as u8))
    }

    pub fn has(self, scope: Scope) -> bool {
        self.0 & 1 << scope as u8 != 0
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn names(self) -> Vec<&'static str> {
        Scope::ALL.into_iter().filter(|scope| self.has(*scope)).map(Scope::name).collect()
    }
}

impl fmt::Display for Scopes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.names().join(" "))
    }
}
