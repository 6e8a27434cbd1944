//! Gradient-boosted trees for a yes or no. They are our own, as a verdict needs a probability and its features' shares.

use serde::{Deserialize, Serialize};

const TREES: usize = 100;
const DEPTH: usize = 3;
const BINS: usize = 63;
const LEARNING_RATE: f64 = 0.15;
const DAMPING: f64 = 5.0;
const MIN_ROWS: f64 = 20.0;

/// Its value, and unless it is a leaf, the feature that it asks for, the most that goes left, and the two branches.
#[derive(Clone, Serialize, Deserialize)]
struct Node(f32, Option<Box<(usize, f32, Node, Node)>>);

#[derive(Clone, Serialize, Deserialize)]
pub struct Ensemble {
    bias: f32,
    trees: Vec<Node>,
}

fn probability(odds: f64) -> f64 {
    1.0 / (1.0 + (-odds).exp())
}

impl Node {
    /// Returns the leaf's value. `visit` gets each feature on the way, with the change of value that it made.
    fn walk(&self, row: &[f64], visit: &mut impl FnMut(usize, f64)) -> f64 {
        let Some((feature, bound, left, right)) = self.1.as_deref() else { return self.0.into() };
        let next = if row[*feature] <= f64::from(*bound) { left } else { right };
        visit(*feature, (next.0 - self.0).into());
        next.walk(row, visit)
    }

    fn fits(&self, features: usize) -> bool {
        self.1
            .as_deref()
            .is_none_or(|(feature, _, left, right)| *feature < features && left.fits(features) && right.fits(features))
    }
}

/// The sums of the gradients and of the curvatures, and the count.
#[derive(Clone, Copy, Default)]
struct Sums(f64, f64, f64);

impl Sums {
    fn plus(self, other: Sums) -> Sums {
        Sums(self.0 + other.0, self.1 + other.1, self.2 + other.2)
    }

    fn score(self) -> f64 {
        self.0 * self.0 / (self.1 + DAMPING)
    }
}

struct Grower {
    /// For each feature: where each bin ends, and each row's bin.
    bounds: Vec<Vec<f32>>,
    bins: Vec<Vec<u8>>,
    slopes: Vec<Sums>,
    odds: Vec<f64>,
    gains: Vec<f64>,
}

/// Between distinct values, with about as many rows from one to the next.
fn bounds(mut values: Vec<f64>) -> Vec<f32> {
    values.sort_unstable_by(f64::total_cmp);
    let (mut bounds, mut last) = (Vec::new(), 0);
    for place in (1..values.len()).filter(|place| values[*place] - values[place - 1] > 1e-5) {
        let due = (values.len() - last) / (BINS - bounds.len());
        let is_common = values.get(place + due) == Some(&values[place]);
        if bounds.len() + 1 < BINS && (place - last >= due || is_common) {
            bounds.push(((values[place - 1] + values[place]) / 2.0) as f32);
            last = place;
        }
    }
    bounds
}

impl Grower {
    /// The gain, the feature, and the last bin that goes left.
    fn best_split(&self, rows: &[usize], features: &[usize], all: Sums) -> Option<(f64, usize, usize)> {
        let mut best: Option<(f64, usize, usize)> = None;
        for feature in features.iter().copied() {
            let (mut sums, mut left) = ([Sums::default(); BINS], Sums::default());
            for row in rows {
                let sum = &mut sums[usize::from(self.bins[feature][*row])];
                *sum = sum.plus(self.slopes[*row]);
            }
            for (bin, sum) in sums.iter().enumerate().take(self.bounds[feature].len()) {
                left = left.plus(*sum);
                let right = Sums(all.0 - left.0, all.1 - left.1, all.2 - left.2);
                let gain = left.score() + right.score() - all.score();
                if left.2.min(right.2) >= MIN_ROWS && gain > best.map_or(1e-9, |best| best.0) {
                    best = Some((gain, feature, bin));
                }
            }
        }
        best
    }

    fn grow(&mut self, rows: &[usize], features: &[usize], depth: usize) -> Node {
        let all = rows.iter().map(|row| self.slopes[*row]).fold(Sums::default(), Sums::plus);
        let value = (-LEARNING_RATE * all.0 / (all.1 + DAMPING) * 1e4).round() / 1e4;
        let Some((gain, feature, bin)) = (depth < DEPTH).then(|| self.best_split(rows, features, all)).flatten() else {
            rows.iter().for_each(|row| self.odds[*row] += value);
            return Node(value as f32, None);
        };
        self.gains[feature] += gain;
        let (left, right): (Vec<usize>, Vec<usize>) =
            rows.iter().partition(|row| usize::from(self.bins[feature][**row]) <= bin);
        let [left, right] = [left, right].map(|rows| self.grow(&rows, features, depth + 1));
        Node(value as f32, Some((feature, self.bounds[feature][bin], left, right).into()))
    }
}

impl Ensemble {
    /// With each feature's total gain. There must be rows of both kinds. The same rows give the same trees.
    pub fn fit(rows: &[Vec<f64>], labels: &[bool]) -> (Ensemble, Vec<f64>) {
        let (width, share) = (rows[0].len(), labels.iter().filter(|it| **it).count() as f64 / labels.len() as f64);
        let bounds = Vec::from_iter((0..width).map(|feature| bounds(rows.iter().map(|row| row[feature]).collect())));
        let bins_of = |(feature, bounds): (usize, &Vec<f32>)| {
            rows.iter().map(|row| bounds.partition_point(|bound| f64::from(*bound) < row[feature]) as u8).collect()
        };
        let (bias, bins) = ((share / (1.0 - share)).ln(), bounds.iter().enumerate().map(bins_of).collect());
        let mut grower =
            Grower { bounds, bins, slopes: Vec::new(), odds: vec![bias; rows.len()], gains: vec![0.0; width] };
        let (mut random, all) = (fastrand::Rng::with_seed(1), Vec::from_iter(0..rows.len()));
        let mut tree = |_| {
            let slope = |(odds, label): (&f64, &bool)| {
                let chance = probability(*odds);
                Sums(chance - f64::from(*label), chance * (1.0 - chance), 1.0)
            };
            grower.slopes = grower.odds.iter().zip(labels).map(slope).collect();
            grower.grow(&all, &random.choose_multiple(0..width, width.div_ceil(2)), 0)
        };
        let trees = (0..TREES).map(&mut tree).collect();
        (Ensemble { bias: bias as f32, trees }, grower.gains)
    }

    pub fn fits(&self, features: usize) -> bool {
        self.trees.iter().all(|tree| tree.fits(features))
    }

    /// `visit` learns what each feature added to the odds of a yes.
    pub fn probability(&self, row: &[f64], mut visit: impl FnMut(usize, f64)) -> f64 {
        probability(f64::from(self.bias) + self.trees.iter().map(|tree| tree.walk(row, &mut visit)).sum::<f64>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_trees_learn_what_takes_two_features_and_credit_those() {
        let mut random = fastrand::Rng::with_seed(1);
        let rows = Vec::from_iter((0..3000).map(|_| Vec::from_iter((0..4).map(|_| random.f64()))));
        let truth = |row: &Vec<f64>| row[0] > 0.3 && row[2] < 0.6;
        let (trees, gains) = Ensemble::fit(&rows[..2000], &Vec::from_iter(rows[..2000].iter().map(truth)));
        let wrong = rows[2000..].iter().filter(|row| (trees.probability(row, |_, _| {}) > 0.5) != truth(row)).count();
        assert!(wrong < 20 && gains[0].min(gains[2]) > 20.0 * gains[1].max(gains[3]), "{wrong} {gains:?}");
    }
}
