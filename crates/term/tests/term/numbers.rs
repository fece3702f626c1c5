//! Decimal arithmetic is exact up to its truncation. The reference is 256-bit integers.

use arrow::datatypes::i256;
use bifrons_term::Number;
use fastrand::Rng;

const ONE: i128 = Number::DECIMAL_ONE;

fn random_decimal(rng: &mut Rng) -> i128 {
    let (value, step) = (rng.i128(..) >> rng.u32(..128), 10_i128.pow(rng.u32(..20)));
    match rng.u8(..8) {
        0 => rng.choice([0, 1, -1, ONE, -ONE, ONE - 1, i128::MAX, i128::MIN]).unwrap(),
        1..4 => value / step * step,
        _ => value,
    }
}

fn scaled(left: i128, times: i128, over: i128) -> Option<Number> {
    let product = i256::from_i128(left) * i256::from_i128(times);
    product.checked_div(i256::from_i128(over))?.to_i128().map(Number::Decimal)
}

#[test]
fn products_and_quotients_are_truncated_toward_zero_or_refused() {
    let mut rng = Rng::with_seed(4);
    for _ in 0..100_000 {
        let (left, right) = (random_decimal(&mut rng), random_decimal(&mut rng));
        let (a, b) = (Number::Decimal(left), Number::Decimal(right));
        assert_eq!(a.checked_mul(b), scaled(left, right, ONE), "{left} * {right}");
        assert_eq!(a.checked_div(b), scaled(left, ONE, right), "{left} / {right}");
        let (sum, count) = (left as i64, right as i64);
        assert_eq!(
            Number::Integer(sum).checked_div(Number::Integer(count)),
            scaled(sum.into(), ONE, count.into())
        );
    }
}

#[test]
fn a_decimal_becomes_the_nearest_double() {
    let mut rng = Rng::with_seed(5);
    for _ in 0..50_000 {
        let value = random_decimal(&mut rng);
        assert_eq!(
            Number::Decimal(value).to_f64(),
            format!("{value}e-18").parse::<f64>().unwrap(),
            "{value}"
        );
    }
}

#[test]
fn a_double_of_up_to_fifteen_digits_becomes_the_decimal_of_those() {
    let mut rng = Rng::with_seed(6);
    for _ in 0..20_000 {
        let limit = 10_i128.pow(rng.u32(1..=15));
        let value = rng.i128(1 - limit..limit) * 10_i128.pow(rng.u32(..=22));
        assert_eq!(Number::Double(Number::Decimal(value).to_f64()).to_decimal(), Some(value));
    }
}
