//! From samples to medians, ratios and verdicts.

use super::{Comparison, Point};

/// One contender's samples, by round and then by figure; `None` if it failed.
type Samples = Option<Vec<Vec<f64>>>;

/// One figure of one subject, against one peer if there is any.
#[derive(Clone, Debug)]
pub struct Row {
    pub(super) comparison: &'static str,
    pub(super) title: &'static str,
    pub(super) figure: String,
    pub(super) unit: &'static str,
    pub(super) subject: Side,
    pub(super) peer: Option<Side>,
    /// Above 1 where the subject is better.
    pub(super) ratio: Option<Spread>,
    /// The median of the same for processor time, if both sides report it.
    pub(super) cpu_ratio: Option<f64>,
    /// Set for the first figure of a point in a sweep.
    pub(super) point: Option<Point>,
    pub(super) is_in_matrix: bool,
    pub(super) bar: Option<f64>,
    pub(super) limit: Option<f64>,
}

#[derive(Clone, Debug)]
pub(super) struct Side {
    pub(super) name: &'static str,
    pub(super) median: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Spread {
    pub(super) lowest: f64,
    pub(super) median: f64,
    pub(super) highest: f64,
}

impl Spread {
    fn of(mut values: Vec<f64>) -> Option<Self> {
        values.sort_by(f64::total_cmp);
        let (lowest, highest) = (*values.first()?, *values.last()?);
        let median = values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]);
        Some(Self {
            lowest,
            median,
            highest,
        })
    }
}

impl Row {
    pub(super) fn summarise(comparison: &Comparison, samples: &[Samples]) -> Vec<Self> {
        let name = |contender: usize| comparison.contenders()[contender].name();
        let mut peers: Vec<_> = (comparison.subjects..samples.len()).map(Some).collect();
        if peers.is_empty() {
            peers.push(None);
        }

        let mut rows = Vec::new();
        for (column, figure) in comparison.figures.iter().enumerate() {
            let values = |contender: usize, column: usize| {
                samples[contender]
                    .iter()
                    .flatten()
                    .filter_map(move |sample| sample.get(column).copied())
            };
            let side = |contender| Side {
                name: name(contender),
                median: Spread::of(values(contender, column).collect()).map(|spread| spread.median),
            };
            let ratio = |subject, peer, column, higher_is_better| {
                let ratios: Vec<f64> =
                    std::iter::zip(values(subject, column), values(peer, column))
                        .map(|(ours, theirs)| match higher_is_better {
                            true => ours / theirs,
                            false => theirs / ours,
                        })
                        .collect();
                // A figure of zero, such as idle processor time, has no meaningful ratio.
                let meaningful = ratios.iter().all(|ratio| ratio.is_normal() && *ratio > 0.0);
                Spread::of(ratios).filter(|_| meaningful)
            };
            for subject in 0..comparison.subjects {
                rows.extend(peers.iter().map(|&peer| {
                    let bar = figure.bars.iter().find(|bar| {
                        bar.subject.unwrap_or(name(0)) == name(subject)
                            && Some(bar.peer) == peer.map(name)
                    });
                    Self {
                        comparison: comparison.name(),
                        title: comparison.title,
                        figure: figure.name.clone(),
                        unit: figure.unit,
                        subject: side(subject),
                        peer: peer.map(side),
                        ratio: peer
                            .and_then(|peer| ratio(subject, peer, column, figure.higher_is_better)),
                        cpu_ratio: peer
                            .and_then(|peer| ratio(subject, peer, comparison.figures.len(), false))
                            .map(|spread| spread.median),
                        point: comparison.point.filter(|_| column == 0),
                        is_in_matrix: comparison.is_in_matrix,
                        bar: bar.map(|bar| bar.ratio),
                        limit: figure.limit,
                    }
                }));
            }
        }
        rows
    }

    pub(super) fn area(&self) -> &'static str {
        self.comparison.split('/').next().unwrap_or_default()
    }

    pub(super) fn work(&self) -> &'static str {
        self.comparison.rsplit('/').next().unwrap_or_default()
    }

    /// Whether the subject meets its bar and its limit; `None` if the row has neither.
    pub fn meets_bar(&self) -> Option<bool> {
        let bar = self
            .bar
            .map(|bar| self.ratio.is_some_and(|ratio| ratio.median >= bar));
        let limit = self
            .limit
            .map(|limit| self.subject.median.is_some_and(|ours| ours <= limit));
        bar.into_iter()
            .chain(limit)
            .reduce(|bar, limit| bar && limit)
    }

    /// Whether the subject crashed, hung or computed a wrong result.
    pub fn failed(&self) -> bool {
        self.subject.median.is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::harness::Figure;

    fn row(figure: Figure, ours: &[f64], theirs: Option<&[f64]>) -> Row {
        let comparison = Comparison::new("", "")
            .figure(figure)
            .probe("us", |_| [0.0])
            .probe("them", |_| [0.0]);
        let samples = |values: &[f64]| values.iter().map(|&value| vec![value]).collect();
        Row::summarise(&comparison, &[Some(samples(ours)), theirs.map(samples)]).remove(0)
    }

    #[test]
    fn ratios_pair_the_samples_of_one_round() {
        let row = row(
            Figure::time_per("call"),
            &[1.0, 10.0, 2.0],
            Some(&[4.0, 20.0, 6.0]),
        );
        assert_eq!(
            row.ratio,
            Some(Spread {
                lowest: 2.0,
                median: 3.0,
                highest: 4.0
            })
        );
        assert_eq!(row.meets_bar(), None);
    }

    #[test]
    fn a_bar_follows_the_direction_of_its_figure() {
        let verdict =
            |figure: Figure| row(figure.bar("them", 2.0), &[1.0], Some(&[3.0])).meets_bar();
        assert_eq!(verdict(Figure::lower("memory", "B")), Some(true));
        assert_eq!(verdict(Figure::higher("rate", "/s")), Some(false));
        assert_eq!(
            verdict(Figure::lower("memory", "B").at_most(0.5)),
            Some(false)
        );
    }

    #[test]
    fn less_processor_time_is_better_beside_a_rate() {
        let comparison = Comparison::new("", "")
            .figure(Figure::higher("rate", "/s"))
            .probe("us", |_| [0.0; 2])
            .probe("them", |_| [0.0; 2]);
        let samples = [1.0, 2.0].map(|cpu| Some(vec![vec![5.0, cpu]]));
        assert_eq!(
            Row::summarise(&comparison, &samples)[0].cpu_ratio,
            Some(2.0)
        );
    }

    #[test]
    fn a_failed_peer_is_no_win() {
        let row = row(Figure::time_per("call").bar("them", 1.0), &[1.0], None);
        assert_eq!(
            (row.ratio, row.meets_bar(), row.failed()),
            (None, Some(false), false)
        );
    }
}
