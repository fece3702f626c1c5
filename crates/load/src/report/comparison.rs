//! Bifrons beside its peers: figures with their spread over runs, and how they have moved since an earlier run.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Metadata;
use super::html::{escape, opening};
use crate::text;

/// The system whose figures the others are compared with.
const PRODUCT: &str = "Bifrons";

/// What one system measured in one case: the median of its runs, with the least and the greatest.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names say it all")]
pub struct Figure {
    pub case: String,
    pub system: String,
    /// More is better if it ends in `/s` or is `x`.
    pub unit: String,
    pub median: f64,
    pub low: f64,
    pub high: f64,
}

/// A peer or a data set that a benchmark had to do without.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Absence {
    /// What is missing.
    pub name: String,
    /// How to get it.
    pub remedy: String,
}

/// What one benchmark found.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Section {
    /// What names it from one run to the next.
    pub name: String,
    /// What it measures.
    pub title: String,
    /// Its peers' versions.
    pub versions: Vec<String>,
    /// Its figures, in order.
    pub figures: Vec<Figure>,
    /// What it did without.
    pub absent: Vec<Absence>,
    /// Why it ended early, as it does when the answers differ.
    pub failure: Option<String>,
}

/// A run of several benchmarks, beside an earlier one.
pub struct Comparison<'a> {
    /// Where, when and how.
    pub metadata: &'a Metadata,
    /// This run.
    pub sections: &'a [Section],
    /// The earlier run, or nothing.
    pub baseline: &'a [Section],
    /// The fraction by which a median may worsen without being a regression.
    pub tolerance: f64,
    /// Whether the run only tested the answers.
    pub is_short: bool,
}

impl Figure {
    fn is_more_better(&self) -> bool {
        self.unit.ends_with("/s") || self.unit == "x"
    }

    /// How many times as good as `other` it is.
    fn advantage(&self, other: &Self) -> f64 {
        match self.is_more_better() {
            _ if self.median == other.median => 1.0,
            true => self.median / other.median,
            false => other.median / self.median,
        }
    }

    /// Whether it is worse than `earlier` by more than `tolerance`, and in every run.
    fn has_regressed(&self, earlier: &Self, tolerance: f64) -> bool {
        let is_apart = self.low > earlier.high || self.high < earlier.low;
        is_apart && earlier.advantage(self) > 1.0 + tolerance
    }

    fn spell(&self, value: f64) -> String {
        let (value, unit) =
            if self.unit == "s" && self.median < 1.0 { (value * 1e3, "ms") } else { (value, &self.unit[..]) };
        let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 6.0) as usize;
        if value >= 1000.0 {
            format!("{} {unit}", text::rate(value))
        } else {
            format!("{value:.decimals$} {unit}")
        }
    }
}

/// Such as `2.5x better`.
fn verdict(advantage: f64) -> String {
    if advantage >= 1.0 {
        format!("{advantage:.2}x better")
    } else {
        format!("{:.2}x worse", 1.0 / advantage)
    }
}

impl Comparison<'_> {
    fn earlier(&self, section: &Section, figure: &Figure) -> Option<&Figure> {
        let figures = &self.baseline.iter().find(|earlier| earlier.name == section.name)?.figures;
        figures
            .iter()
            .find(|old| (&old.case, &old.system, &old.unit) == (&figure.case, &figure.system, &figure.unit))
    }

    /// A sentence for each figure of Bifrons that has become worse.
    pub fn regressions(&self) -> Vec<String> {
        let figures = self
            .sections
            .iter()
            .flat_map(|section| section.figures.iter().map(move |figure| (section, figure)));
        let regression = |(section, figure): (&Section, &Figure)| {
            let earlier = self
                .earlier(section, figure)
                .filter(|earlier| figure.has_regressed(earlier, self.tolerance))?;
            let (now, then) = (figure.spell(figure.median), earlier.spell(earlier.median));
            Some(format!(
                "{}, {}: {now}, from {then}, is {}",
                section.name,
                figure.case,
                verdict(figure.advantage(earlier))
            ))
        };
        figures.filter(|(_, figure)| figure.system.starts_with(PRODUCT)).filter_map(regression).collect()
    }

    /// A page that needs no network.
    pub fn to_html(&self) -> String {
        let mut page = opening("Bifrons beside its peers", self.metadata, "");
        page += "<p class=\"note\">A figure is the median of its runs. A bar is drawn to it, and the line on the bar \
                 goes from the least run to the greatest. A benchmark stops unless the answers agree.</p>\n";
        if self.is_short {
            page += "<p class=\"invalid\">This was a short run on little data, so its figures measure nothing.</p>\n";
        }
        if !self.baseline.is_empty() {
            let regressions = self.regressions();
            page += &format!("<h2>Regressions: {}</h2>\n", regressions.len());
            page.extend(
                regressions.iter().map(|text| format!("<p class=\"invalid\">{}</p>\n", escape(text))),
            );
        }
        page.extend(self.sections.iter().map(|section| self.section(section)));
        page + "</body></html>\n"
    }

    fn section(&self, section: &Section) -> String {
        let versions = section.versions.iter().unique().join("; ");
        let mut html =
            format!("<h2>{}</h2>\n<p class=\"note\">{}</p>\n", escape(&section.title), escape(&versions));
        for Absence { name, remedy } in &section.absent {
            html +=
                &format!("<p class=\"absent\"><b>{} (absent):</b> {}</p>\n", escape(name), escape(remedy));
        }
        if let Some(failure) = &section.failure {
            html += &format!("<pre class=\"invalid\"><b>Failed.</b> {}</pre>\n", escape(failure));
        }
        if section.figures.is_empty() {
            return html;
        }
        let since = if self.baseline.is_empty() { "" } else { "<th>Since the baseline</th>" };
        html += &format!(
            "<div class=\"table\"><table><thead><tr><th>Case</th><th>System</th><th>Median</th><th>Least</th>\
             <th>Greatest</th><th></th><th>{PRODUCT} is</th>{since}</tr></thead>\n"
        );
        for (case, unit) in section.figures.iter().map(|figure| (&figure.case, &figure.unit)).unique() {
            let rivals = section
                .figures
                .iter()
                .filter(|figure| (&figure.case, &figure.unit) == (case, unit))
                .collect_vec();
            let rows = rivals.iter().map(|figure| self.cells(section, figure, &rivals)).join("</tr>\n<tr>");
            html += &format!(
                "<tbody><tr><th rowspan=\"{}\">{}</th>{rows}</tr></tbody>\n",
                rivals.len(),
                escape(case)
            );
        }
        html + "</table></div>\n"
    }

    fn cells(&self, section: &Section, figure: &Figure, rivals: &[&Figure]) -> String {
        let cell = |text: &str| format!("<td>{}</td>", escape(text));
        let judged = |advantage: f64, is_bad: bool| {
            format!("<td{}>{}</td>", if is_bad { " class=\"loss\"" } else { "" }, verdict(advantage))
        };
        let greatest = rivals.iter().map(|rival| rival.high).fold(f64::MIN_POSITIVE, f64::max);
        let [median, low, high] =
            [figure.median, figure.low, figure.high].map(|value| 100.0 * value / greatest);
        let is_ours = figure.system.starts_with(PRODUCT);
        let mut cells = cell(&figure.system);
        cells.extend([figure.median, figure.low, figure.high].map(|value| cell(&figure.spell(value))));
        cells += &format!(
            "<td><svg class=\"{}\" width=\"200\" height=\"12\"><rect width=\"{median:.1}%\" height=\"12\"/>\
             <line x1=\"{low:.1}%\" x2=\"{high:.1}%\" y1=\"6\" y2=\"6\"/></svg></td>",
            if is_ours { "ours" } else { "peer" }
        );
        let ours = rivals.iter().find(|rival| !is_ours && rival.system.starts_with(PRODUCT));
        cells += &ours.map_or(cell(""), |ours| judged(ours.advantage(figure), ours.advantage(figure) < 1.0));
        if !self.baseline.is_empty() {
            let moved =
                |earlier| judged(figure.advantage(earlier), figure.has_regressed(earlier, self.tolerance));
            cells += &self.earlier(section, figure).map_or(cell("new"), moved);
        }
        cells
    }
}
