//! One suite for every adapter.
//!
//! `fork` is real. `pbs`, `torque` and `lsf` run against the programs in `../stand-ins`. The
//! `real_` modules need their systems running, and `any_site` needs `DOWNBEAT_BATCH_CONFIG` to
//! name a file with a `[batch]` table, and `TMPDIR` to be shared with the nodes.
#![cfg(test)]

mod faults;
mod job;
mod life;
mod nodes;
mod operator;
mod reservations;
mod site;
mod systems;
mod workload;

use site::Site;

macro_rules! cases {
    (@one [$(#[$attribute:meta])*] $site:expr; $module:ident::$case:ident) => {
        #[tokio::test]
        $(#[$attribute])*
        async fn $case() {
            crate::$module::$case($site).await;
        }
    };
    ($attributes:tt $site:expr; $($module:ident::$case:ident),* $(,)?) => {
        $(cases!(@one $attributes $site; $module::$case);)*
    };
}

/// What holds of every adapter, and any further cases.
macro_rules! every_adapter {
    ($name:ident, $attributes:tt $site:expr; $($more:tt)*) => {
        mod $name {
            use super::Site;
            cases!($attributes $site;
                life::a_job_runs_and_ends_by_itself,
                life::a_cancelled_job_ends,
                life::signals_and_suspension_work_as_declared,
                life::capacity_has_room_for_a_job,
                life::kind_01_a_job_is_found_by_its_tag_after_a_restart,
                life::kind_04_a_job_that_nobody_knows_is_no_success,
                life::kind_05_the_new_owner_of_an_id_is_left_alone,
                life::kind_06_a_job_runs_once,
                life::kind_09_our_environment_stays_behind,
                life::kind_12_memory_is_granted_or_refused,
                life::kind_13_native_options_need_the_sites_consent,
                reservations::kind_13_a_named_reservation_is_never_dropped,
                life::kind_14_words_arrive_byte_for_byte,
                $($more)*
            );
        }
    };
}

/// What holds of every adapter that runs a batch system's commands, and any further cases.
macro_rules! batch_system {
    ($name:ident, $attributes:tt $site:expr; $($more:tt)*) => {
        every_adapter!($name, $attributes $site;
            life::a_waiting_job_is_held_released_and_cancelled,
            life::holding_a_job_that_has_started_does_nothing,
            workload::the_workload_has_what_runs_and_not_what_is_held,
            nodes::processes_reach_every_node,
            nodes::a_process_keeps_its_cores_together,
            faults::a_spent_budget_is_refused_and_an_outage_is_not,
            faults::kind_01_a_submission_with_no_answer_is_unknown,
            faults::kind_02_noise_around_the_id_is_ignored,
            faults::kind_03_a_failed_poll_ends_nothing,
            faults::kind_07_an_unknown_state_is_reported_verbatim,
            faults::kind_08_no_job_waits_for_ever,
            faults::kind_09_a_bad_record_spoils_no_other,
            faults::kind_10_queries_have_a_fixed_locale_and_zone,
            faults::kind_11_the_system_ends_a_job_at_its_walltime,
            faults::kind_13_what_cannot_be_had_is_refused,
            faults::kind_15_a_script_that_shows_late_still_runs,
            faults::kind_16_polls_are_few_and_delay_nothing,
            $($more)*
        );
    };
}

/// What holds of every system with reservations, for an account that may make them.
macro_rules! reserving {
    ($name:ident, $attributes:tt $site:expr) => {
        mod $name {
            use super::Site;
            cases!($attributes $site;
                reservations::a_reservation_is_found_and_deleted_only_by_its_tag,
                reservations::a_taken_window_is_busy_and_too_much_is_refused,
                reservations::a_job_waits_for_its_window,
                reservations::a_window_that_has_just_begun_is_booked,
                reservations::kind_01_a_reservation_with_no_answer_is_unknown_and_found,
            );
        }
    };
}

reserving!(pbs_reserving, [] Site::stand_in("pbs"));
reserving!(maui_reserving, [] Site::stand_in("torque"));
reserving!(moab_reserving, [] Site::stand_in("torque").with_entry("dialect", "scheduler", "moab"));
reserving!(lsf_reserving, [] Site::stand_in("lsf"));
reserving!(real_oar_reserving, [#[ignore = "needs OAR"]] Site::named("oar"));
reserving!(real_gridengine_reserving, [#[ignore = "needs Grid Engine"]] Site::named("gridengine"));
reserving!(slurm_operator, [#[ignore = "needs Slurm, and its operator"]] Site::named("slurm"));

every_adapter!(fork, [] Site::named("fork");
    life::a_forked_job_outlives_its_starter_and_leaves_no_zombie,
    life::a_forked_job_that_is_killed_leaves_no_process);
batch_system!(pbs, [] Site::stand_in("pbs"); workload::the_workload_has_what_is_queued,
    operator::a_command_that_is_killed_starts_no_job_of_which_there_is_no_record,
    reservations::a_reservation_that_was_made_twice_is_deleted_twice,
    operator::endings_are_told_apart, operator::kind_04_history_knows_a_purged_job);
batch_system!(torque, [] Site::stand_in("torque"); workload::the_workload_has_what_is_queued,
    operator::endings_are_told_apart);
batch_system!(lsf, [] Site::stand_in("lsf"); workload::the_workload_has_what_is_queued,
    operator::endings_are_told_apart, operator::kind_04_history_knows_a_purged_job);
batch_system!(real_oar, [#[ignore = "needs OAR"]] Site::named("oar"););
batch_system!(real_slurm, [#[ignore = "needs Slurm"]] Site::named("slurm");
    reservations::an_ordinary_user_is_refused, nodes::a_scripts_own_srun_has_the_whole_allocation);
batch_system!(real_slurm_by_command, [#[ignore = "needs Slurm"]] Site::slurm_by_command(););
batch_system!(real_gridengine, [#[ignore = "needs Grid Engine"]] Site::named("gridengine");
    faults::kind_08_a_job_in_error_is_stuck_with_its_reason);
batch_system!(real_htcondor, [#[ignore = "needs HTCondor"]] Site::parallel_htcondor();
    faults::kind_08_a_job_in_error_is_stuck_with_its_reason);
batch_system!(any_site, [#[ignore = "needs DOWNBEAT_BATCH_CONFIG"]] Site::from_environment(););
