//! The shell program that stands in for the script's own batch system. The script is in
//! the variable [`SCRIPT_VARIABLE`], since every account on a node can read a process's arguments.
//!
//! A dialect's variables are written in its terms:
//!
//! | | |
//! |---|---|
//! | `$_id`, `$_name`, `$_queue`, `$_host` | Of the job. Each task of an array has its own id |
//! | `$_tasks`, `$_nodes`, `$_tasks_here`, `$_cores` | In all; in all; on this node; of each task |
//! | `$_spool/tasks` | A file with each task's host on a line |
//! | `_hosts PROGRAM` | Runs `awk` on lines of `TASKS HOST`, with `cores` set |
//! | `$_task`, `$_first`, `$_last`, `$_step`, `$_length` | Of the array |

use downbeat_schemas::{Command, OsText};

use crate::dialects::{Dialect, Variables};
use crate::wishes::{Joined, Wishes};

pub const SCRIPT_VARIABLE: &str = "_script_text";

/// The script lies, hidden, among its files, where `dirname $0` looks for them. Signals go to all
/// the job's processes, and what they mean is for the script to say.
const OPENING: &str = r#"_spool=$(mktemp -d) || exit
[ -w . ] && _script=$PWD/.${_spool##*.}.$0 || _script=$_spool/.$0
trap 'rm -rf "$_spool" "$_script"' EXIT
trap : HUP INT QUIT TERM USR1 USR2
printf %s "${_script_text:?}" > "$_script" && chmod u+x "$_script" || exit
unset _script_text"#;

const COUNTS: &str = r#"_hosts() { uniq -c "$_spool/tasks" | awk -v cores=$_cores "$1"; }
_tasks=$(grep -c . "$_spool/tasks") _nodes=$(_hosts 'END {print NR}') _tasks_here=$(_hosts 'NR == 1 {print $1}')"#;

/// Several tasks that were started apart would each take itself for a whole MPI job.
const SRUN: &str = r#"cat > "$_spool/srun" <<'END'
#!/bin/sh
tasks=$SLURM_NTASKS
while :; do case $1 in
-n | --ntasks) tasks=$2; shift 2 ;;
-n* | --ntasks=*) tasks=${1##*[!0-9]}; shift ;;
-[oeiD]* | --output* | --error* | --input* | --chdir*) echo "srun: only a Slurm site has $1" >&2; exit 1 ;;
-[NcJtp] | --nodes | --cpus-per-task | --mem | --mpi | --time) shift 2 ;;
-*) shift ;;
*) break ;;
esac; done
[ "$tasks" = 1 ] && exec "$@"
echo "srun: only a Slurm site starts $tasks tasks, and not in an array; choose one with --site" >&2
exit 1
END
chmod +x "$_spool/srun"; PATH=$_spool:$PATH"#;

/// The first line of a wrapper whose `fold` is over 1.
const FOLDED: &str = "# Several tasks share each process.\n";

/// Whether `command` is a wrapper that fits only the shape that it was made for.
pub fn tasks_share_processes(command: &Command) -> bool {
    let Command::Program(words) = command else { return false };
    words.get(2).is_some_and(|it| it.as_bytes().starts_with(FOLDED.as_bytes()))
}

pub struct Wrapper<'a> {
    pub dialect: &'a Dialect,
    pub wishes: &'a Wishes<'a>,
    pub script: &'a str,
    /// Tasks in each of the job's processes.
    pub fold: u32,
}

impl Wrapper<'_> {
    pub fn command(&self) -> Command {
        let opening = format!("{}{OPENING}", if self.fold > 1 { FOLDED } else { "" });
        let lines = [vec![opening], self.terms(), self.variables(), self.start()];
        // Sites define `module` for login shells.
        let shell = if self.calls("module") { ["bash", "-lc"] } else { ["/bin/sh", "-c"] };
        let (program, name) =
            (lines.concat().join("\n"), self.wishes.submission.file_name.as_str());
        Command::Program(shell.into_iter().chain([&program, name]).map(OsText::from).collect())
    }

    pub fn calls(&self, program: &str) -> bool {
        let commands = self.script.lines().filter(|line| !line.trim_start().starts_with('#'));
        commands.flat_map(|line| line.split([' ', '\t', ';', '(', '`'])).any(|word| word == program)
    }

    fn is_array(&self) -> bool {
        self.wishes.settings.array.is_some()
    }

    fn terms(&self) -> Vec<String> {
        let (settings, fold) = (&self.wishes.settings, self.fold);
        let name = quoted(settings.name.as_ref().unwrap_or(&self.wishes.submission.file_name));
        let queue = quoted(settings.queue.as_deref().unwrap_or("default"));
        let (job, hosts) = match settings.array.as_ref().and_then(|array| array.range.as_ref()) {
            Some(range) => {
                let (first, last, length) = (range.first(), range.last(), range.count());
                let step = range.at(1).map_or(1, |second| second - first);
                let array = format!("_first={first} _last={last} _step={step} _length={length}");
                (
                    format!("_id=${{DOWNBEAT_JOB}}_$DOWNBEAT_TASK _task=$DOWNBEAT_TASK {array}"),
                    r#"echo "$_host""#,
                )
            }
            None => (
                "_id=$DOWNBEAT_JOB _task=0".into(),
                r#"cat "${DOWNBEAT_NODEFILE:?the site did not list the nodes}""#,
            ),
        };
        vec![
            format!(
                "_name={name} _queue={queue} _host=$(uname -n) _cores=$((DOWNBEAT_CORES / {fold}))"
            ),
            job,
            format!(r#"{hosts} | awk '{{for (n = 0; n < {fold}; n++) print}}' > "$_spool/tasks""#),
            r#"[ -s "$_spool/tasks" ] || exit"#.into(),
            COUNTS.into(),
        ]
    }

    fn variables(&self) -> Vec<String> {
        let dialect = self.dialect;
        let export = |(name, value): &(&str, &str)| format!("export {name}=\"{value}\"");
        let all = |variables: Variables| variables.iter().map(export).collect::<Vec<_>>();
        let mut stand_ins = [all(dialect.allocation), all(dialect.counts)].concat();
        stand_ins.extend(dialect.misleading.iter().map(|variable @ (name, _)| {
            if self.script.contains(name) { export(variable) } else { format!("unset {name}") }
        }));
        if dialect.marker == "#SBATCH" && self.calls("srun") {
            stand_ins.push(SRUN.into());
        }
        let mut lines = all(dialect.always);
        if self.is_array() {
            // The real system's variables are about the allocation, which many tasks share.
            lines.extend(stand_ins.into_iter().chain(all(dialect.array)));
        } else if !stand_ins.is_empty() {
            lines.push(format!("if [ -z \"${}\" ]; then", dialect.sign));
            lines.extend(stand_ins.into_iter().chain(["fi".into()]));
            lines.extend(all(dialect.counts).into_iter().filter(|_| self.fold > 1));
        }
        lines
    }

    fn start(&self) -> Vec<String> {
        let wishes = self.wishes;
        let mut lines: Vec<_> =
            wishes.directory.iter().map(|it| format!("cd -- {} || exit", self.path(it))).collect();
        let (mut redirections, mut replays) = (String::new(), vec![]);
        if let Some(file) = &wishes.stdin {
            redirections += &format!(" < {}", self.path(file));
        }
        for (file, letter, stream) in [(&wishes.stdout, 'o', 1), (&wishes.stderr, 'e', 2)] {
            let Some(file) = file else { continue };
            lines.extend(self.name_output(file, letter));
            // Two names may lead to one file, where neither stream must overwrite the other.
            lines.push(format!(r#": > "$_{letter}" || exit"#));
            redirections += &format!(r#" {stream}>> "$_{letter}""#);
            let unless_shown = if replays.is_empty() { "" } else { r#"[ "$_e" -ef "$_o" ] || "# };
            replays.push(format!(r#"{unless_shown}tail -c 65536 < "$_{letter}" >&{stream}"#));
        }
        redirections += match wishes.joined {
            Some(Joined::Stdout) => " 2>&1",
            Some(Joined::Stderr) => " >&2",
            None => "",
        };
        lines.push(format!(r#"{} "$_script"{redirections}"#, self.interpreter()));
        lines.extend(
            ["_status=$?".into()].into_iter().chain(replays).chain(["exit $_status".into()]),
        );
        lines
    }

    /// Sets `$_o` or `$_e` to the file that a stream goes to. Each task of an array has its own.
    fn name_output(&self, written: &str, letter: char) -> [String; 2] {
        let ids = self.dialect.allocation.iter().filter(|(_, value)| *value == "$_id");
        let ids: Vec<_> = ids.map(|(name, _)| format!("${{{name}}}")).collect();
        let names_task = pieces(self.dialect, written).iter().any(|piece| {
            matches!(piece, Piece::Placeholder(it) if it.contains("_task") || ids.iter().any(|id| id == it))
        });
        let suffix =
            if self.is_array() && !names_task && written != "/dev/null" { "-$_task" } else { "" };
        let (file, path) = (format!("_{letter}"), self.path(written));
        [
            format!(r#"{file}={path}; case ${file} in */*) mkdir -p -- "${{{file}%/*}}/" ;; esac"#),
            format!(
                r#"[ -d "${file}" ] && {file}=${file}/${{_name##*/}}.{letter}$_id || {file}=${file}{suffix}"#
            ),
        ]
    }

    /// As the kernel reads a `#!` line: a program, and at most one argument.
    fn interpreter(&self) -> String {
        let shebang = self.script.lines().next().and_then(|line| line.strip_prefix("#!"));
        let shebang =
            shebang.map(str::trim).filter(|it| !it.is_empty() && !self.wishes.overrules_shebang);
        match shebang.map(|line| line.split_once([' ', '\t']).ok_or(line)) {
            Some(Ok((program, argument))) => {
                format!("{} {}", quoted(program), quoted(argument.trim()))
            }
            Some(Err(program)) => quoted(program),
            None => quoted(self.wishes.shell.as_deref().unwrap_or("bash")),
        }
    }

    fn path(&self, written: &str) -> String {
        let piece = |piece| match piece {
            Piece::Text(text) => quoted(text),
            Piece::Placeholder(shell) => format!("\"{shell}\""),
        };
        pieces(self.dialect, written).into_iter().map(piece).collect()
    }
}

pub enum Piece<'a> {
    Text(&'a str),
    /// With its shell text.
    Placeholder(&'static str),
}

/// The name of a file, as a directive gives it.
pub fn pieces<'a>(dialect: &Dialect, mut rest: &'a str) -> Vec<Piece<'a>> {
    let mut pieces = vec![];
    while !rest.is_empty() {
        let found = rest.char_indices().find_map(|(at, _)| {
            let (text, from) = rest.split_at(at);
            let mut placeholders = dialect.placeholders.iter();
            placeholders.find_map(|(written, shell)| {
                Some((text, Some(*shell), from.strip_prefix(written)?))
            })
        });
        let (text, shell, after) = found.unwrap_or((rest, None, ""));
        pieces.extend((!text.is_empty()).then_some(Piece::Text(text)));
        pieces.extend(shell.map(Piece::Placeholder));
        rest = after;
    }
    pieces
}

/// A NUL byte is left for the description's own check to refuse.
fn quoted(text: &str) -> String {
    shlex::Quoter::new().allow_nul(true).quote(text).unwrap_or_default().into()
}
