//! Heterogeneous Earliest Finish Time (Topcuoglu, Hariri and Wu, 2002), with insertion. Each core is
//! a processor, and cores of one site share their files.

use downbeat_schemas::Span;

use super::{Arena, Arrivals, Slot};

/// When one core is busy, in order.
type Timeline = Vec<(Span, Span)>;

pub(super) fn schedule(arena: &Arena) -> Vec<Slot> {
    let (tasks, places) = (&arena.flow.tasks, &arena.ground.places);
    let wanted = tasks.iter().fold(0, |sum, task| task.cores.saturating_add(sum));
    let mut cores: Vec<Vec<Timeline>> =
        places.iter().map(|place| vec![vec![]; place.cores.min(wanted) as usize]).collect();
    let (mut slots, mut arrivals) = (vec![Slot::default(); tasks.len()], Arrivals::new());
    for index in by_upward_rank(arena) {
        let (task, width) = (&tasks[index], tasks[index].cores as usize);
        let ready = task.before.iter().map(|before| slots[*before].end).max().unwrap_or_default();
        let earliest = |&place: &usize| {
            let ends = cores[place].iter().flatten().map(|(_, end)| *end);
            let mut starts: Vec<Span> = ends.filter(|end| *end > ready).chain([ready]).collect();
            starts.sort_unstable();
            starts.into_iter().find_map(|start| {
                let (end, fetched) = arena.run(index, place, start, &slots, &arrivals);
                let free =
                    (0..cores[place].len()).filter(|it| is_free(&cores[place][*it], start, end));
                let free: Vec<usize> = free.take(width).collect();
                (free.len() == width).then_some((Slot { place, start, end }, free, fetched))
            })
        };
        let best = arena.ground.fits[index].iter().filter_map(earliest).min_by_key(|it| it.0.end);
        let Some((slot, free, fetched)) = best else { continue };
        for core in free {
            let timeline = &mut cores[slot.place][core];
            let at = timeline.partition_point(|busy| *busy < (slot.start, slot.end));
            timeline.insert(at, (slot.start, slot.end));
        }
        arrivals.extend(fetched);
        slots[index] = slot;
    }
    slots
}

fn is_free(timeline: &Timeline, start: Span, end: Span) -> bool {
    let next = timeline.partition_point(|(_, until)| *until <= start);
    timeline.get(next).is_none_or(|(from, _)| *from >= end)
}

/// A task's rank is its mean time over all processors, plus the most that a successor's rank and the
/// mean time of the transfer to it come to.
fn by_upward_rank(arena: &Arena) -> Vec<usize> {
    let (flow, places) = (arena.flow, &arena.ground.places);
    let all: f64 = places.iter().map(|place| f64::from(place.cores)).sum();
    let slowness: f64 = places.iter().map(|it| f64::from(it.cores) / all / it.speed).sum();
    let apart = 1.0 - places.iter().map(|it| (f64::from(it.cores) / all).powi(2)).sum::<f64>();
    let mut ranks = vec![0.0_f64; flow.tasks.len()];
    // The reader lists each task after those that it waits for.
    for (index, task) in flow.tasks.iter().enumerate().rev() {
        ranks[index] += task.length.secs_f64() * slowness;
        let files = || task.reads.iter().map(|file| flow.files[*file]);
        for &before in &task.before {
            let bytes: f64 =
                files().filter(|it| it.maker == Some(before)).map(|it| it.bytes as f64).sum();
            ranks[before] =
                ranks[before].max(ranks[index] + apart * bytes / arena.ground.bandwidth);
        }
    }
    let mut order: Vec<usize> = (0..ranks.len()).collect();
    order.sort_by(|a, b| ranks[*b].total_cmp(&ranks[*a]));
    order
}
