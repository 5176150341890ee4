//! The numbers by which users know an array's tasks, as in `1-100`, `0-90:10` or `1,4,7-9`.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use crate::limits;
use crate::text_form::text_form;

/// At least one, in rising order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Indices(Vec<Stride>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Stride {
    first: u32,
    step: u32,
    count: u32,
    /// The position of `first`.
    position: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadIndices {
    #[error("{0:?} is no whole number; write ranges such as 1-100, 0-90:10 or 1,4,7-9")]
    NotANumber(String),
    #[error("{0:?} would be the one task {1}; write 1-{1} for that many, or {1}-{1} for that one")]
    Ambiguous(String, u32),
    #[error("{0:?} has a leading zero, which no task's index has; leave it out")]
    Padded(String),
    #[error("the range {0}-{1} runs backwards; write {1}-{0}")]
    Backwards(u32, u32),
    #[error("a range's step is 1 or more")]
    NoStep,
    #[error("two ranges overlap at {0}; give each task once")]
    Overlap(u32),
    #[error("an array has 1 to {} tasks", limits::TASKS)]
    Count,
}

impl Stride {
    fn last(self) -> u32 {
        self.first + (self.count - 1) * self.step
    }

    fn parse(text: &str) -> Result<Self, BadIndices> {
        let (ends, step) = text.split_once(':').unwrap_or((text, "1"));
        let (first, last) = ends.split_once('-').unwrap_or((ends, ends));
        let (first, last, step) = (number(first)?, number(last)?, number(step)?);
        let length = last.checked_sub(first).ok_or(BadIndices::Backwards(first, last))?;
        let count = length.checked_div(step).ok_or(BadIndices::NoStep)?.saturating_add(1);
        Ok(Self { first, step, count, position: 0 })
    }
}

impl Indices {
    /// 1 to `last`.
    pub fn up_to(last: u32) -> Result<Self, BadIndices> {
        Self::of(vec![Stride { first: 1, step: 1, count: last, position: 0 }])
    }

    pub fn union(all: impl IntoIterator<Item = Self>) -> Result<Self, BadIndices> {
        Self::of(all.into_iter().flat_map(|indices| indices.0).collect())
    }

    fn of(mut strides: Vec<Stride>) -> Result<Self, BadIndices> {
        strides.retain(|stride| stride.count > 0);
        strides.sort_by_key(|stride| stride.first);
        let (mut joined, mut position) = (Vec::<Stride>::new(), 0u32);
        for stride in strides {
            let step = if stride.count == 1 { 1 } else { stride.step };
            let end = position.checked_add(stride.count).filter(|end| *end <= limits::TASKS);
            let end = end.ok_or(BadIndices::Count)?;
            match joined.last_mut() {
                Some(before) if before.last() >= stride.first => {
                    return Err(BadIndices::Overlap(stride.first));
                }
                Some(before) if before.step == step && stride.first - before.last() == step => {
                    before.count += stride.count;
                }
                _ => joined.push(Stride { position, step, ..stride }),
            }
            position = end;
        }
        if joined.is_empty() { Err(BadIndices::Count) } else { Ok(Self(joined)) }
    }

    pub fn count(&self) -> u32 {
        self.0.last().map_or(0, |stride| stride.position + stride.count)
    }

    pub fn first(&self) -> u32 {
        self.0.first().map_or(0, |stride| stride.first)
    }

    pub fn last(&self) -> u32 {
        self.0.last().map_or(0, |stride| stride.last())
    }

    pub fn at(&self, position: u32) -> Option<u32> {
        let stride = self.from(position).next()?;
        Some(stride.first + (position - stride.position) * stride.step)
    }

    pub fn covers(&self, other: &Self) -> bool {
        let holds = |index: u32| {
            let stride = self.0.get(self.0.partition_point(|stride| stride.last() < index));
            stride.is_some_and(|it| index.checked_sub(it.first).is_some_and(|by| by % it.step == 0))
        };
        (0..other.count()).filter_map(|position| other.at(position)).all(holds)
    }

    /// Those at these positions, if there are any.
    pub fn select(&self, positions: impl IntoIterator<Item = Range<u32>>) -> Option<Self> {
        let of_run = |Range { start, end }: Range<u32>| {
            self.from(start).take_while(move |stride| stride.position < end).map(move |stride| {
                let skipped = start.saturating_sub(stride.position);
                let count = stride.count.min(end - stride.position).saturating_sub(skipped);
                Stride { first: stride.first + skipped * stride.step, count, ..stride }
            })
        };
        Self::of(positions.into_iter().flat_map(of_run).collect()).ok()
    }

    /// The strides, from the one that holds `position`.
    fn from(&self, position: u32) -> impl Iterator<Item = Stride> {
        let passed = self.0.partition_point(|stride| stride.position + stride.count <= position);
        self.0.iter().skip(passed).copied()
    }
}

pub(super) fn number(text: &str) -> Result<u32, BadIndices> {
    let (text, shown) = (text.trim(), || text.trim().chars().take(40).collect());
    match text.parse() {
        // It would be misread, whether it was meant as padding or as a thousands group.
        Ok(_) if text.len() > 1 && text.starts_with('0') => Err(BadIndices::Padded(shown())),
        parsed => parsed.map_err(|_| BadIndices::NotANumber(shown())),
    }
}

impl FromStr for Indices {
    type Err = BadIndices;

    fn from_str(text: &str) -> Result<Self, BadIndices> {
        match number(text) {
            Ok(lone @ 2..) => Err(BadIndices::Ambiguous(text.into(), lone)),
            _ => Self::of(text.split(',').map(Stride::parse).collect::<Result<_, _>>()?),
        }
    }
}

impl fmt::Display for Indices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, stride) in self.0.iter().enumerate() {
            write!(f, "{}{}", if index == 0 { "" } else { "," }, stride.first)?;
            if stride.count > 1 || self.0.len() == 1 {
                write!(f, "-{}", stride.last())?;
            }
            if stride.step > 1 {
                write!(f, ":{}", stride.step)?;
            }
        }
        Ok(())
    }
}

text_form!(Indices, "Task indices, such as `1-100`, `0-90:10` or `1,4,7-9`");

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn listed(indices: &Indices) -> Vec<u32> {
        (0..indices.count()).map(|position| indices.at(position).unwrap()).collect()
    }

    #[test]
    fn ranges_steps_and_lists_are_read() {
        let indices: Indices = "20-31:5, 7,1-3 ,4".parse().unwrap();
        assert_eq!(listed(&indices), [1, 2, 3, 4, 7, 20, 25, 30]);
        assert_eq!(indices.to_string(), "1-4,7,20-30:5");
        assert_eq!(indices.select([0..1, 3..7]).unwrap().to_string(), "1,4,7,20-25:5");
        assert_eq!(indices.at(8), None);
        let covers = |text: &str| indices.covers(&text.parse().unwrap());
        assert_eq!(["2-4,25", "7,26", "4-7", "30-35:5"].map(covers), [true, false, false, false]);
    }

    #[test]
    fn what_could_be_misread_is_refused() {
        for text in
            ["", "100", "9-1", "1-5:0", "1-5,5", "1-1,000", "001-100", "1..9", "-1", "1-1e3"]
        {
            assert!(text.parse::<Indices>().is_err(), "{text}");
        }
        assert_eq!("0-4294967295".parse::<Indices>(), Err(BadIndices::Count));
    }

    proptest! {
        #![proptest_config(super::super::seeded())]

        #[test]
        fn any_text_is_refused_or_reads_back(
            text in "([0-9]{1,3}|429496729[0-9])(-([0-9]{1,3}|429496729[0-9])(:[0-9])?)?(,[0-9]{1,4}){0,3}",
            start in 0..20u32,
            end in 0..20u32,
        ) {
            let Ok(indices) = text.parse::<Indices>() else { return Ok(()) };
            prop_assert_eq!(indices.to_string().parse(), Ok(indices.clone()));
            let chosen: Vec<u32> = (start..end).filter_map(|position| indices.at(position)).collect();
            let selected = indices.select(std::iter::once(start..end));
            prop_assert_eq!(selected.as_ref().map(listed).unwrap_or_default(), chosen);
        }
    }
}
