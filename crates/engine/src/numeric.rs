//! Float statistics whose states merge without losing precision. Every language builds its aggregates on these.

use serde::{Deserialize, Serialize};

/// A sum of floats, with what rounding has taken from it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Compensated {
    /// The rounded sum.
    pub sum: f64,
    /// What it lacks.
    pub lost: f64,
}

impl Compensated {
    /// Adds a value. Knuth's two-sum gives the rounding error of an addition exactly.
    #[inline(always)]
    pub fn add(&mut self, value: f64) {
        let sum = self.sum + value;
        let arrived = sum - self.sum;
        self.lost += (self.sum - (sum - arrived)) + (value - arrived);
        self.sum = sum;
    }

    /// Adds another sum.
    #[inline(always)]
    pub fn merge(&mut self, other: Self) {
        self.add(other.sum);
        self.lost += other.lost;
    }

    /// The nearest float.
    #[inline(always)]
    pub fn value(self) -> f64 {
        if self.sum.is_finite() { self.sum + self.lost } else { self.sum }
    }
}

/// The mean and the sum of squared deviations of one variable.
///
/// They merge by the formulas of Chan, Golub and LeVeque, which never take the difference of two large sums. The
/// variable is measured from its first value, so that a large offset costs no precision either.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Moments {
    /// How many values there are.
    pub count: f64,
    origin: f64,
    /// Relative to `origin`.
    mean: f64,
    /// The sum of their squared distances from the mean.
    pub squares: f64,
}

impl Moments {
    /// The moments of one value.
    #[inline]
    pub fn of(value: f64) -> Self {
        Self { count: 1.0, origin: value, mean: 0.0, squares: 0.0 }
    }

    /// The mean.
    pub fn mean(&self) -> f64 {
        self.origin + self.mean
    }

    /// Adds the values of `other`.
    #[inline]
    pub fn merge(&mut self, other: &Self) {
        self.join(other);
    }

    /// Also returns the distance between the two means, and its weight in a sum of products.
    #[inline]
    fn join(&mut self, other: &Self) -> (f64, f64) {
        if self.count == 0.0 || other.count == 0.0 {
            *self = if self.count == 0.0 { *other } else { *self };
            return (0.0, 0.0);
        }
        let distance = (other.origin - self.origin) + (other.mean - self.mean);
        let share = other.count / (self.count + other.count);
        let weight = self.count * share;
        self.squares += other.squares + distance * distance * weight;
        self.mean += distance * share;
        self.count += other.count;
        (distance, weight)
    }
}

/// The [`Moments`] of two variables, and how they vary together.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Comoments {
    /// The independent one.
    pub x: Moments,
    /// The dependent one.
    pub y: Moments,
    /// The sum of the products of their deviations.
    pub products: f64,
}

impl Comoments {
    /// The moments of one point.
    #[inline]
    pub fn of(x: f64, y: f64) -> Self {
        Self { x: Moments::of(x), y: Moments::of(y), products: 0.0 }
    }

    /// Adds the points of `other`.
    #[inline]
    pub fn merge(&mut self, other: &Self) {
        let ((run, weight), (rise, _)) = (self.x.join(&other.x), self.y.join(&other.y));
        self.products += other.products + run * rise * weight;
    }

    /// The line of least squares at `x`.
    pub fn level(&self, x: f64) -> f64 {
        self.y.mean() + self.products / self.x.squares * (x - self.x.mean())
    }
}
