//! Batch scripts, in every system's dialect.

#![no_main]

use downbeat_schemas::Moment;
use downbeat_schemas::files::{InputFile, Location};
use downbeat_schemas::jobfile::{Clock, Profile};
use downbeat_scripts::{Submission, draft, has_directives};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let submission = Submission {
        file_name: "job.sh".into(),
        clock: Clock::utc(Moment::from_secs(1_900_000_000)),
        environment: [("MINE".into(), "own".into())].into(),
        folder: ["data", "in_1.dat"].map(|it| InputFile::new(Location::Local(it.into()))).into(),
        resources: Default::default(),
        inputs: vec![],
        outputs: vec![],
    };
    has_directives(text);
    for start in ["", "#SBATCH ", "#PBS ", "#BSUB ", "#$ ", "#OAR ", "#DOWNBEAT "] {
        if let Ok(draft) = draft(&format!("{start}{text}\ntrue"), &submission, &Profile::default())
        {
            assert_eq!(draft.description.validate(), Ok(()));
        }
    }
});
