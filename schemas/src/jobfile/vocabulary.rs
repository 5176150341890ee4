//! What people mean by a field that does not exist.

/// Words that other schedulers use, by the field that takes their place.
const SYNONYMS: &[(&str, &[&str])] = &[
    ("name", &["job_name", "jobname", "title", "label"]),
    ("command", &["executable", "exec", "cmd", "program", "script", "run", "args", "arguments"]),
    ("count", &["n", "np", "ntasks", "tasks", "procs", "nprocs", "processes", "ranks", "replicas"]),
    ("cores", &["cpu", "cpus", "ncpus", "cpus_per_task", "request_cpus", "threads", "ncores"]),
    ("nodes", &["nnodes", "nodect", "hosts", "host_count", "hostcount", "num_nodes"]),
    ("memory", &["mem", "ram", "pmem", "vmem", "mem_per_cpu", "request_memory", "max_memory"]),
    ("gpus", &["ngpus", "gres", "gpus_per_task", "request_gpus"]),
    ("walltime", &["time", "time_limit", "timeout", "runtime", "duration", "h_rt", "maxwalltime"]),
    ("cpu_time", &["cput", "pcput", "h_cpu", "maxcputime", "cpu_limit"]),
    ("mail", &["email", "notify", "mail_user", "mail_type", "notification"]),
    ("terminal", &["tty", "pty"]),
    ("queue", &["partition", "class"]),
    ("project", &["account", "allocation"]),
    ("env", &["environment", "environ", "variables", "vars", "export"]),
    ("directory", &["cwd", "dir", "chdir", "workdir", "working_directory", "initialdir"]),
    ("inputs", &["files", "input_files", "transfer_input_files", "stage_in", "stagein"]),
    ("outputs", &["results", "output_files", "transfer_output_files", "stage_out", "stageout"]),
    ("from", &["source", "src", "path", "url"]),
    ("to", &["as", "destination", "dest", "target"]),
    ("site", &["cluster", "host", "resource"]),
    ("sites", &["clusters"]),
    ("setup", &["module", "modules", "prologue", "pre_exec", "before_script"]),
    ("native", &["options", "native_specification", "extra"]),
    ("retries", &["retry", "max_retries", "attempts", "requeue", "rerun"]),
    ("arch", &["architecture", "platform"]),
    ("min_speed", &["speed"]),
    ("software", &["packages", "applications", "apps"]),
    ("container", &["image", "apptainer", "singularity", "docker", "container_image"]),
    ("attributes", &["constraint", "constraints", "features", "properties", "requirements"]),
    ("barrier", &["role", "start_type", "subjobstarttype"]),
    ("start_after", &["start", "begin", "start_time", "start_at", "not_before", "earliest_start"]),
    ("deadline", &["end", "end_time", "due", "finish_by", "not_after"]),
    ("hold_barrier", &["hold"]),
    ("array", &["sweep", "job_array", "foreach"]),
    ("range", &["indices", "tasks", "ids"]),
    ("lines", &["each_line", "list", "file"]),
    ("table", &["csv", "rows", "parameters"]),
    ("max_running", &["limit", "max", "throttle", "concurrency", "at_once", "parallel"]),
    ("max_sites", &["max"]),
    ("subjobs", &["jobs", "parts", "components"]),
    ("steps", &["stages", "workflow", "dag"]),
    ("after", &["needs", "depends", "depends_on", "dependencies", "parents", "requires"]),
    ("url", &["server", "broker"]),
];

/// A field's name, whatever its letter case and the separator of its words.
pub fn fold(name: &str) -> String {
    name.to_lowercase().replace(['-', ' '], "_")
}

/// The one of `fields` that the folded `word` most likely stands for.
pub fn meant(word: &str, fields: &[&'static str]) -> Option<&'static str> {
    // Nothing that long is a slip, and comparing it would be slow.
    if word.len() > 64 {
        return None;
    }
    let synonyms = SYNONYMS.iter().filter(|(field, _)| fields.contains(field));
    let synonyms = synonyms.flat_map(|(field, words)| words.iter().map(|word| (*word, *field)));
    let spellings = fields.iter().map(|field| (*field, *field)).chain(synonyms);
    spellings
        .map(|(spelling, field)| (strsim::osa_distance(word, spelling), spelling, field))
        .filter(|(slips, spelling, _)| *slips <= spelling.len() / 3)
        .min_by_key(|(slips, ..)| *slips)
        .map(|(.., field)| field)
}
