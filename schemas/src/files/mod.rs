//! Files that go to a job, and files that come from it.
//!
//! A description lists [`InputFile`]s and [`OutputFile`]s. The bytes of any set of files are a
//! [`Tree`], which stands for them in whatever is signed. A site that has gathered a part's
//! outputs reports [`Results`], and a later step can be [`Passed`] those.

mod declared;
mod path;
mod results;
mod tree;

pub use declared::{InputFile, OutputFile};
pub use path::{BadPath, FilePath, Location};
pub use results::{Passed, Receipt, Results};
pub use tree::{Digest, Tree};
