//! Labels and samples as Prometheus writes them in JSON.

use std::io::Write;

use bifrons::metrics::Labels;

/// `{"name":"value",…}`
pub fn labels(labels: &Labels, out: &mut Vec<u8>) {
    out.push(b'{');
    for (index, label) in labels.iter().enumerate() {
        out.extend_from_slice(if index == 0 { b"" } else { b"," });
        _ = serde_json::to_writer(&mut *out, label.name());
        out.push(b':');
        _ = serde_json::to_writer(&mut *out, label.value());
    }
    out.push(b'}');
}

/// `[seconds,"value"]`
pub fn point(time_ms: i64, value: f64, out: &mut Vec<u8>) {
    out.push(b'[');
    seconds(time_ms, out);
    out.extend_from_slice(b",\"");
    number(value, out);
    out.extend_from_slice(b"\"]");
}

fn seconds(time_ms: i64, out: &mut Vec<u8>) {
    if time_ms < 0 {
        out.push(b'-');
    }
    out.extend_from_slice(itoa::Buffer::new().format(time_ms.unsigned_abs() / 1000).as_bytes());
    let fraction = time_ms.unsigned_abs() % 1000;
    if fraction > 0 {
        out.push(b'.');
        out.extend([fraction / 100, fraction / 10 % 10, fraction % 10].map(|digit| b'0' + digit as u8));
    }
}

/// The fewest digits that give the number back, with an exponent only below 1e-6 and from 1e21 on.
fn number(value: f64, out: &mut Vec<u8>) {
    let (size, whole) = (value.abs(), value as i64);
    if (whole as f64).to_bits() == value.to_bits() && size < 1e15 {
        out.extend_from_slice(itoa::Buffer::new().format(whole).as_bytes());
    } else if (1e-4..1e15).contains(&size) {
        out.extend_from_slice(zmij::Buffer::new().format_finite(value).as_bytes());
    } else if value.is_infinite() {
        out.extend_from_slice(if value > 0.0 { b"+Inf" } else { b"-Inf" });
    } else if value.is_nan() || size == 0.0 || (1e-6..1e21).contains(&size) {
        _ = write!(out, "{value}");
    } else {
        let text = format!("{value:e}");
        let (digits, exponent) = text.split_once('e').unwrap_or_default();
        _ = write!(out, "{digits}e{:+03}", exponent.parse().unwrap_or(0));
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn points_are_spelled_as_by_prometheus() {
        for (time_ms, value, expected) in [
            (1_000, 20.0, r#"[1,"20"]"#),
            (1_050, -0.25, r#"[1.050,"-0.25"]"#),
            (-1, -0.0, r#"[-0.001,"-0"]"#),
            (0, 0.000_002, r#"[0,"0.000002"]"#),
            (0, 1.5e-7, r#"[0,"1.5e-07"]"#),
            (0, 1e20, r#"[0,"100000000000000000000"]"#),
            (0, 1e21, r#"[0,"1e+21"]"#),
            (0, f64::NAN, r#"[0,"NaN"]"#),
            (0, f64::INFINITY, r#"[0,"+Inf"]"#),
        ] {
            let mut text = Vec::new();
            super::point(time_ms, value, &mut text);
            assert_eq!(String::from_utf8(text).unwrap(), expected);
        }
    }
}
