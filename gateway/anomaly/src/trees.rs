//! Gradient-boosted decision trees for binary classification.
//!
//! They are implemented here because a verdict needs a probability and each feature's contribution to it.

use serde::{Deserialize, Serialize, Serializer};

const TREE_COUNT: usize = 100;
const MAX_DEPTH: usize = 3;
const MAX_BINS: usize = 63;
const LEARNING_RATE: f64 = 0.15;
const L2_REGULARIZATION: f64 = 5.0;
const MIN_ROWS_PER_LEAF: f64 = 20.0;
const MIN_SPLIT_GAIN: f64 = 1e-9;
/// Values that differ by no more than this always fall in the same bin.
const MIN_VALUE_DIFFERENCE: f64 = 1e-5;

/// A node of a tree. The model file stores it as an array of its fields, in this order.
#[derive(Clone, Deserialize)]
struct Node {
    /// What the tree adds to the log-odds if it ends here.
    value: f32,
    /// `None` for a leaf.
    split: Option<Box<Split>>,
}

/// The test at an inner node, and its two branches. The model file stores it as an array of its fields, in this order.
#[derive(Clone, Deserialize)]
struct Split {
    feature: usize,
    /// The greatest value that goes left.
    threshold: f32,
    left: Node,
    right: Node,
}

impl Serialize for Node {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.value, &self.split).serialize(serializer)
    }
}

impl Serialize for Split {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.feature, self.threshold, &self.left, &self.right).serialize(serializer)
    }
}

impl Node {
    /// Returns the value of the leaf that `row` reaches. Each split on the way reports its feature and its change of
    /// value to `on_split`.
    fn predict(&self, row: &[f64], on_split: &mut impl FnMut(usize, f64)) -> f64 {
        let Some(split) = &self.split else { return self.value.into() };
        let child = if row[split.feature] <= f64::from(split.threshold) { &split.left } else { &split.right };
        on_split(split.feature, (child.value - self.value).into());
        child.predict(row, on_split)
    }

    fn is_valid_for(&self, feature_count: usize) -> bool {
        let Some(split) = &self.split else { return true };
        split.feature < feature_count
            && split.left.is_valid_for(feature_count)
            && split.right.is_valid_for(feature_count)
    }
}

fn sigmoid(log_odds: f64) -> f64 {
    1.0 / (1.0 + (-log_odds).exp())
}

/// The first and second derivatives of the log loss, summed over some training rows.
#[derive(Clone, Copy, Default)]
struct Derivatives {
    gradient: f64,
    hessian: f64,
    rows: f64,
}

impl Derivatives {
    fn of_row(log_odds: f64, label: bool) -> Derivatives {
        let probability = sigmoid(log_odds);
        Derivatives { gradient: probability - f64::from(label), hessian: probability * (1.0 - probability), rows: 1.0 }
    }

    fn plus(self, other: Derivatives) -> Derivatives {
        Derivatives {
            gradient: self.gradient + other.gradient,
            hessian: self.hessian + other.hessian,
            rows: self.rows + other.rows,
        }
    }

    fn minus(self, other: Derivatives) -> Derivatives {
        Derivatives {
            gradient: self.gradient - other.gradient,
            hessian: self.hessian - other.hessian,
            rows: self.rows - other.rows,
        }
    }

    /// Returns a measure of how much a leaf with these rows reduces the loss.
    fn score(self) -> f64 {
        self.gradient * self.gradient / (self.hessian + L2_REGULARIZATION)
    }

    /// Returns the value of a leaf with these rows, rounded to four decimals.
    fn leaf_value(self) -> f64 {
        let value = -LEARNING_RATE * self.gradient / (self.hessian + L2_REGULARIZATION);
        (value * 1e4).round() / 1e4
    }
}

/// Returns the thresholds that divide values into bins of about equal counts. Each lies between two distinct values.
fn bin_thresholds(mut values: Vec<f64>) -> Vec<f32> {
    values.sort_unstable_by(f64::total_cmp);
    let mut thresholds = Vec::new();
    let mut bin_start = 0;
    for index in 1..values.len() {
        let is_new_value = values[index] - values[index - 1] > MIN_VALUE_DIFFERENCE;
        if !is_new_value || thresholds.len() + 1 >= MAX_BINS {
            continue;
        }
        let target_count = (values.len() - bin_start) / (MAX_BINS - thresholds.len());
        let is_bin_full = index - bin_start >= target_count;
        let fills_own_bin = values.get(index + target_count) == Some(&values[index]);
        if is_bin_full || fills_own_bin {
            thresholds.push(((values[index - 1] + values[index]) / 2.0) as f32);
            bin_start = index;
        }
    }
    thresholds
}

/// One feature of the training rows, divided into bins.
struct BinnedFeature {
    /// The upper end of each bin but the last.
    thresholds: Vec<f32>,
    bin_by_row: Vec<u8>,
}

impl BinnedFeature {
    fn new(rows: &[Vec<f64>], feature: usize) -> BinnedFeature {
        let thresholds = bin_thresholds(rows.iter().map(|row| row[feature]).collect());
        let bin_of = |value: f64| thresholds.partition_point(|threshold| f64::from(*threshold) < value) as u8;
        let bin_by_row = rows.iter().map(|row| bin_of(row[feature])).collect();
        BinnedFeature { thresholds, bin_by_row }
    }
}

#[derive(Clone, Copy)]
struct SplitCandidate {
    gain: f64,
    feature: usize,
    last_left_bin: usize,
}

/// The state of training, from which the trees are grown one after another.
struct TreeBuilder {
    features: Vec<BinnedFeature>,
    /// Each row's log-odds under the trees that have been grown.
    log_odds: Vec<f64>,
    /// Each row's derivatives at the start of the current tree.
    derivatives: Vec<Derivatives>,
    /// Each feature's total gain over all splits.
    gains: Vec<f64>,
}

impl TreeBuilder {
    fn update_derivatives(&mut self, labels: &[bool]) {
        let rows = self.log_odds.iter().zip(labels);
        self.derivatives = rows.map(|(log_odds, label)| Derivatives::of_row(*log_odds, *label)).collect();
    }

    fn best_split(&self, rows: &[usize], features: &[usize], total: Derivatives) -> Option<SplitCandidate> {
        let mut best: Option<SplitCandidate> = None;
        for &feature in features {
            let binned = &self.features[feature];
            let mut histogram = [Derivatives::default(); MAX_BINS];
            for &row in rows {
                let bin = &mut histogram[usize::from(binned.bin_by_row[row])];
                *bin = bin.plus(self.derivatives[row]);
            }
            let mut left = Derivatives::default();
            for (bin, in_bin) in histogram.iter().enumerate().take(binned.thresholds.len()) {
                left = left.plus(*in_bin);
                let right = total.minus(left);
                let gain = left.score() + right.score() - total.score();
                let gain_to_beat = best.map_or(MIN_SPLIT_GAIN, |best| best.gain);
                if left.rows.min(right.rows) >= MIN_ROWS_PER_LEAF && gain > gain_to_beat {
                    best = Some(SplitCandidate { gain, feature, last_left_bin: bin });
                }
            }
        }
        best
    }

    /// Grows a subtree for `rows` that splits only on `features`, and adds its leaves' values to the rows' log-odds.
    fn grow(&mut self, rows: &[usize], features: &[usize], depth: usize) -> Node {
        let total = rows.iter().map(|row| self.derivatives[*row]).fold(Derivatives::default(), Derivatives::plus);
        let value = total.leaf_value();
        let candidate = if depth < MAX_DEPTH { self.best_split(rows, features, total) } else { None };
        let Some(SplitCandidate { gain, feature, last_left_bin }) = candidate else {
            for &row in rows {
                self.log_odds[row] += value;
            }
            return Node { value: value as f32, split: None };
        };

        self.gains[feature] += gain;
        let binned = &self.features[feature];
        let threshold = binned.thresholds[last_left_bin];
        let (left_rows, right_rows): (Vec<usize>, Vec<usize>) =
            rows.iter().partition(|row| usize::from(binned.bin_by_row[**row]) <= last_left_bin);
        let left = self.grow(&left_rows, features, depth + 1);
        let right = self.grow(&right_rows, features, depth + 1);
        Node { value: value as f32, split: Some(Box::new(Split { feature, threshold, left, right })) }
    }
}

/// A trained classifier.
#[derive(Clone, Serialize, Deserialize)]
pub struct Ensemble {
    /// The log-odds before any tree is applied.
    bias: f32,
    trees: Vec<Node>,
}

/// The result of training.
pub struct Fit {
    pub ensemble: Ensemble,
    /// Each feature's total gain over all splits, which measures its importance.
    pub gains: Vec<f64>,
}

impl Ensemble {
    /// Trains on rows of feature values. Both labels must occur. The same input always gives the same trees.
    pub fn fit(rows: &[Vec<f64>], labels: &[bool]) -> Fit {
        let feature_count = rows[0].len();
        let positive_share = labels.iter().filter(|label| **label).count() as f64 / labels.len() as f64;
        let bias = (positive_share / (1.0 - positive_share)).ln();
        let mut builder = TreeBuilder {
            features: (0..feature_count).map(|feature| BinnedFeature::new(rows, feature)).collect(),
            log_odds: vec![bias; rows.len()],
            derivatives: Vec::new(),
            gains: vec![0.0; feature_count],
        };

        let mut random = fastrand::Rng::with_seed(1);
        let all_rows: Vec<usize> = (0..rows.len()).collect();
        let mut trees = Vec::with_capacity(TREE_COUNT);
        for _ in 0..TREE_COUNT {
            builder.update_derivatives(labels);
            let sampled_features = random.choose_multiple(0..feature_count, feature_count.div_ceil(2));
            trees.push(builder.grow(&all_rows, &sampled_features, 0));
        }
        Fit { ensemble: Ensemble { bias: bias as f32, trees }, gains: builder.gains }
    }

    /// Returns whether the trees refer only to the first `feature_count` features.
    pub fn is_valid_for(&self, feature_count: usize) -> bool {
        self.trees.iter().all(|tree| tree.is_valid_for(feature_count))
    }

    /// Returns the probability that the label of `row` is true.
    pub fn probability(&self, row: &[f64]) -> f64 {
        let sum: f64 = self.trees.iter().map(|tree| tree.predict(row, &mut |_, _| {})).sum();
        sigmoid(f64::from(self.bias) + sum)
    }

    /// Adds each feature's contribution to the log-odds of `row` to that feature's entry in `contributions`.
    pub fn add_contributions(&self, row: &[f64], contributions: &mut [f64]) {
        for tree in &self.trees {
            tree.predict(row, &mut |feature, change| contributions[feature] += change);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_trees_learn_a_rule_on_two_features_and_credit_those_features() {
        let mut random = fastrand::Rng::with_seed(1);
        let rows: Vec<Vec<f64>> = (0..3000).map(|_| (0..4).map(|_| random.f64()).collect()).collect();
        let (training_rows, test_rows) = rows.split_at(2000);
        let label = |row: &Vec<f64>| row[0] > 0.3 && row[2] < 0.6;
        let labels: Vec<bool> = training_rows.iter().map(label).collect();

        let Fit { ensemble, gains } = Ensemble::fit(training_rows, &labels);

        let mistakes = test_rows.iter().filter(|row| (ensemble.probability(row) > 0.5) != label(row)).count();
        assert!(mistakes < 20, "{mistakes}");
        assert!(gains[0].min(gains[2]) > 20.0 * gains[1].max(gains[3]), "{gains:?}");
    }
}
