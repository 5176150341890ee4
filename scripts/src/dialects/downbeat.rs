//! What no batch system has a directive for. It is also the dialect of a script that has no other.

use downbeat_schemas::files::InputFile;

use super::{Dialect, Reach};
use crate::options::{Options, Taken, refuse};
use crate::wishes::Wishes;

pub const DOWNBEAT: Dialect = Dialect {
    system: "Downbeat",
    marker: "#DOWNBEAT",
    reach: Reach::Whole,
    is_indentable: true,
    is_spaceable: false,
    continues: false,
    has_long_names: false,
    take,
    joins_streams: false,
    placeholders: &[],
    sign: "DOWNBEAT_JOB",
    always: &[],
    allocation: &[],
    misleading: &[],
    counts: &[],
    array: &[],
};

fn take(wishes: &mut Wishes, option: &str, words: &mut Options) -> Taken {
    let settings = &mut wishes.settings;
    match option {
        "--input" => settings.inputs.push(InputFile::new(words.value()?.parse().or_else(refuse)?)),
        "--output" => {
            settings.outputs.get_or_insert_default().push(words.value()?.parse().or_else(refuse)?);
        }
        "--site" => settings.site = Some(words.value()?.parse().or_else(refuse)?),
        "--software" => settings.software.get_or_insert_default().push(words.value()?),
        _ => return refuse("`#DOWNBEAT` takes `--input`, `--output`, `--site` and `--software`"),
    }
    Ok(())
}
