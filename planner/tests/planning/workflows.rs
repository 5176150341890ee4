//! Random workflows, run with random luck.

use downbeat_planner::workflow::{Course, File, Flow, Ground, Place, Stand, Task};
use downbeat_schemas::Span;
use fastrand::Rng;

fn random_flow(rng: &mut Rng) -> Flow {
    let count = rng.usize(1..12);
    let task = |index: usize| {
        let before: Vec<usize> = (0..index).filter(|_| rng.u8(..4) == 0).collect();
        let length = Span::from_secs(rng.i64(0..100));
        Task { reads: before.clone(), before, length, cores: rng.u32(1..4) }
    };
    let tasks = (0..count).map(task).collect();
    Flow::new(
        tasks,
        (0..count).map(|it| File { maker: Some(it), bytes: rng.u64(..1 << 30) }).collect(),
    )
}

fn random_ground(rng: &mut Rng, flow: &Flow) -> Ground {
    let places: Vec<_> =
        (0..3).map(|_| Place { cores: rng.u32(..6), speed: 0.5 + rng.f64() }).collect();
    let fits = |task: &Task| (0..3).filter(|it| places[*it].cores >= task.cores).collect();
    Ground { fits: flow.tasks.iter().map(fits).collect(), places, bandwidth: 1e8 }
}

#[test]
fn every_task_runs_in_its_turn_though_sites_change_and_files_are_lost() {
    for seed in 0..40 {
        let rng = &mut Rng::with_seed(seed);
        let flow = random_flow(rng);
        let (mut course, mut out, mut mishaps) = (Course::new(flow.clone()), vec![], 3);
        let mut ground = random_ground(rng, &flow);
        course.plan(&ground);
        let is_done = |course: &Course, task| matches!(course.stand(task), Some(Stand::Done(_)));
        loop {
            while let Some(next) = course.release() {
                assert!(
                    flow.tasks[next.task].before.iter().all(|it| is_done(&course, *it)),
                    "{seed}"
                );
                assert!(out.iter().all(|(task, _)| *task != next.task), "{seed}");
                out.push((next.task, next.place));
                let there = out.iter().filter(|(_, place)| *place == next.place);
                let cores: u32 = there.map(|(task, _)| flow.tasks[*task].cores).sum();
                assert!(next.place.is_none_or(|it| cores <= ground.places[it].cores), "{seed}");
            }
            if out.is_empty() {
                break;
            }
            let (task, place) = out.swap_remove(rng.usize(..out.len()));
            course.set(task, Stand::Done(place));
            let lost = rng.usize(..flow.tasks.len());
            if mishaps > 0 && is_done(&course, lost) {
                mishaps -= 1;
                ground = random_ground(rng, &flow);
                course.plan(&ground);
                course.set(lost, Stand::Waiting);
            }
        }
        assert!((0..flow.tasks.len()).all(|task| is_done(&course, task)), "{seed}");
    }
}
