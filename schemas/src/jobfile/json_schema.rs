//! The JSON Schema of job files, for editors. The fields come from the reader's own lists.

use serde_json::{Map, Value, json};

use super::fields::Level;

const LEVELS: [Level; 9] = {
    use Level::{Array, Input, Mail, Output, Site, Split, Step, Subjob, Tree};
    [Step, Subjob, Site, Array, Mail, Split, Input, Output, Tree]
};

pub fn json_schema() -> Value {
    let mut schema = object(Level::Job);
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "A Downbeat job file".into();
    schema["definitions"] = LEVELS.iter().map(|it| (format!("{it:?}"), object(*it))).collect();
    schema
}

fn object(level: Level) -> Value {
    let property = |name: &str| {
        let (mut schema, meaning) = field(level, name)?;
        schema["description"] = meaning.into();
        Some((name.to_owned(), schema))
    };
    let properties: Map<_, _> = level.fields().into_iter().filter_map(property).collect();
    json!({ "type": "object", "properties": properties, "additionalProperties": false })
}

/// What YAML takes for a number or a flag is read as the text that was typed.
fn text() -> Value {
    json!({ "type": ["string", "number", "boolean"] })
}

fn like(examples: &[&str]) -> Value {
    json!({ "type": ["string", "number"], "examples": examples })
}

fn number(least: u32) -> Value {
    json!({ "type": "integer", "minimum": least })
}

fn flag() -> Value {
    json!({ "type": "boolean" })
}

fn choice(words: &[&str]) -> Value {
    json!({ "enum": words })
}

fn fields_of(level: Level) -> Value {
    json!({ "allOf": [{ "$ref": format!("#/definitions/{level:?}") }] })
}

fn either(one: Value, other: Value) -> Value {
    json!({ "anyOf": [one, other] })
}

fn list(item: Value) -> Value {
    json!({ "type": "array", "items": item })
}

fn one_or_more(item: Value) -> Value {
    either(list(item.clone()), item)
}

fn table(value: Value) -> Value {
    json!({ "type": "object", "additionalProperties": value })
}

fn field(level: Level, name: &str) -> Option<(Value, &'static str)> {
    let duration = || like(&["90s", "10m", "2h", "1:30:00"]);
    let size = || like(&["512MiB", "4GiB"]);
    let time = || like(&["+2h", "2030-01-31 18:00"]);
    let bytes = || either(text(), json!({ "type": "object", "required": ["base64"] }));
    let input = || either(text(), fields_of(Level::Input));
    Some(match (level, name) {
        (Level::Input, "from") => {
            (text(), "A local path or pattern, `https://...`, or `site://NAME/path`")
        }
        (Level::Input, "to") => (text(), "Its path in the job's directory"),
        (Level::Output, "from") => (text(), "A file, directory or pattern in the job's directory"),
        (Level::Output, "to") => {
            (text(), "`https://...` or `site://NAME/path`, if it is not to come back")
        }
        (Level::Mail, "to") => (one_or_more(text()), "Addresses"),
        (_, "name") => (text(), "A job's title, or the name of a step or subjob"),
        (_, "labels") => (table(text()), "Keys and values by which to find the job"),
        (_, "command") => {
            (either(text(), list(bytes())), "A list is run as it is; a string is run by /bin/sh")
        }
        (_, "count") => (number(1), "Processes"),
        (_, "cores") => (number(1), "Cores of each process"),
        (_, "nodes") => (number(1), "Spreads the processes evenly over this many nodes"),
        (_, "gpus") => (number(0), "GPUs of each process"),
        (_, "memory") => (size(), "Memory of each process"),
        (_, "walltime") => (duration(), "It is stopped after this long; in an array, each task"),
        (_, "cpu_time") => (duration(), "The CPU time that each process may use"),
        (_, "site") => (text(), "Where it must run"),
        (_, "sites") => (one_or_more(text()), "The only sites that may run it"),
        (_, "launch") => {
            (choice(&["each", "once"]), "Start `count` copies, or one with the whole allocation")
        }
        (_, "barrier") => {
            (choice(&["required", "optional", "outside"]), "Whether the job waits for this part")
        }
        (_, "split") => {
            (either(number(1), fields_of(Level::Split)), "The broker may divide it between sites")
        }
        (_, "max_sites") => (number(1), "Over at most this many sites"),
        (_, "ports") => {
            (one_or_more(text()), "Names of TCP ports to relay to the job's other parts")
        }
        (_, "env") => (table(bytes()), "Environment variables"),
        (_, "directory") => (text(), "Where the processes start, if not in a scratch directory"),
        (_, "per_site") => (table(fields_of(Level::Site)), "What differs at one site"),
        (_, "inputs") => {
            (one_or_more(input()), "Files and directories to put in the job's directory")
        }
        (_, "stdin") => (input(), "A file that each process reads as its standard input"),
        (_, "outputs") => (one_or_more(either(text(), fields_of(Level::Output))), "Files to keep"),
        (_, "optional") => (flag(), "The job does not fail if it is missing"),
        (_, "tree") => (fields_of(Level::Tree), "What the server answered to an upload"),
        (_, "manifest") => (one_or_more(text()), "The digests of the list of files"),
        (_, "files") => (number(0), "How many files there are"),
        (_, "bytes") => (size(), "Their size in all"),
        (_, "arch") => (like(&["x86_64", "aarch64"]), "The site's architecture"),
        (_, "min_speed") => (like(&["1.5"]), "The site's least relative speed"),
        (_, "software") => (one_or_more(text()), "Packages that the site must offer"),
        (_, "container") => (text(), "An image for the site's Apptainer"),
        (_, "attributes") => {
            (table(text()), "What the site must have, such as `network_gbit: '>=100'`")
        }
        (_, "queue") => (text(), "The batch system's queue or partition"),
        (_, "project") => (text(), "The account to charge"),
        (_, "setup") => {
            (one_or_more(text()), "Shell lines, such as `module load`, to run first on each node")
        }
        (_, "native") => (one_or_more(text()), "Options for the batch system's submit command"),
        (_, "batch_reservation") => (text(), "A reservation that the site's admin made"),
        (_, "retries") => (number(0), "How often it may be started again after a failure"),
        (_, "barrier_timeout") => (duration(), "How long the first part waits for the last"),
        (_, "idle_budget") => (duration(), "The core-time that parts may idle at the barrier"),
        (_, "grid_queue") => (text(), "The broker's queue"),
        (_, "mail") => {
            (either(one_or_more(text()), fields_of(Level::Mail)), "Whom to tell, and when")
        }
        (_, "on") => (one_or_more(choice(&["start", "end", "failure"])), "When to send mail"),
        (_, "start_after") => (time(), "It starts no earlier"),
        (_, "deadline") => (time(), "It fails rather than start too late to end by then"),
        (_, "reserve") => (choice(&["auto", "never", "always", "only"]), "When to book a window"),
        (_, "reservation") => (text(), "Your reservation to run in: an id, a prefix, or `last`"),
        (_, "hold_barrier") => (flag(), "Nothing starts until `downbeat barrier release`"),
        (_, "mpi") => (flag(), "All processes are one MPI_COMM_WORLD"),
        (_, "connected") => (flag(), "The parts' nodes must reach each other directly"),
        (_, "interactive") => (flag(), "It may be sent live input"),
        (_, "terminal") => (text(), "It runs on a terminal: `true`, or a size"),
        (_, "least_loaded") => (flag(), "Prefer the site with the least load"),
        (_, "array") => {
            (either(like(&["1-100"]), fields_of(Level::Array)), "Runs the command many times")
        }
        (_, "range") => (like(&["1-100", "0-15:4"]), "The tasks' indices"),
        (_, "lines") => (text(), "A file with a line for each task"),
        (_, "table") => (text(), "A CSV file with a row for each task"),
        (_, "max_running") => (number(1), "The most tasks at once"),
        (_, "subjobs") => {
            (list(fields_of(Level::Subjob)), "Parts that start together, each at one site")
        }
        (_, "steps") => (list(fields_of(Level::Step)), "A workflow's jobs"),
        (_, "after") => (one_or_more(text()), "The steps that must succeed first"),
        (_, "estimate") => (duration(), "How long the step should take, for planning"),
        (_, "output_sizes") => (table(size()), "How large its outputs should be, for planning"),
        (_, "done_in") => (text(), "The earlier job in which this step succeeded"),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_field_that_is_read_is_described() {
        for level in LEVELS.into_iter().chain([Level::Job]) {
            let undescribed = level.fields().into_iter().find(|name| field(level, name).is_none());
            assert_eq!(undescribed, None, "{level:?}");
        }
    }
}
