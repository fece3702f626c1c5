//! The columns of a table or a struct, and the names by which the data knows them.

use arrow::array::ArrayRef;
use arrow::datatypes::Fields;
use hashbrown::HashMap;

use super::column::{Column, Kind};

/// The most columns that a table has, counting those within its structs and lists.
pub(super) const COLUMNS_MAX: usize = 4096;

/// Whether two names differ at most in letter case.
pub(super) fn is_same_name(one: &str, other: &str) -> bool {
    one.chars().flat_map(char::to_lowercase).eq(other.chars().flat_map(char::to_lowercase))
}

#[derive(Clone, Default)]
pub(super) struct Record {
    pub columns: Vec<Column>,
    /// Whether a field that is no column is left out. Otherwise it becomes one.
    pub is_closed: bool,
    /// How many columns it has, at any depth.
    pub width: usize,
    /// The first stands for the start of an object, and the second for any field past the limit.
    pub members: Vec<Member>,
    by_name: HashMap<Box<[u8]>, usize>,
}

/// A name that the data has used.
#[derive(Clone, Default)]
pub(super) struct Member {
    /// None if the field is left out.
    pub column: Option<usize>,
    /// The JSON that last came between this member's value and the next value, such as `, "speed": `.
    pub lead: Vec<u8>,
    /// The member that this JSON names.
    pub next: usize,
}

impl Record {
    pub fn new(columns: impl IntoIterator<Item = Column>, is_closed: bool) -> Self {
        let mut record = Self { is_closed, members: vec![Member::default(); 2], ..Self::default() };
        for column in columns {
            record.add(column);
        }
        record
    }

    /// Adds a column, which the data knows by its name.
    pub fn add(&mut self, column: Column) -> usize {
        let index = self.columns.len();
        self.name(&column.name, Some(index));
        self.columns.push(column);
        index
    }

    /// Puts a column before the others. The data does not know it.
    pub fn add_first(&mut self, column: Column) {
        self.columns.insert(0, column);
        self.members.iter_mut().filter_map(|member| member.column.as_mut()).for_each(|index| *index += 1);
    }

    /// Says which column, if any, a name in the data means.
    pub fn name(&mut self, name: &str, column: Option<usize>) {
        if let Some(&member) = self.by_name.get(name.as_bytes()) {
            self.members[member].column = column;
        } else if self.members.len() < 2 * COLUMNS_MAX {
            self.by_name.insert(name.as_bytes().into(), self.members.len());
            self.members.push(Member { column, ..Member::default() });
        }
    }

    /// The member of exactly this name. None if a survey must first say what it means.
    #[inline]
    pub fn member(&self, name: &[u8]) -> Option<usize> {
        self.by_name
            .get(name)
            .copied()
            .or((self.members.len() >= 2 * COLUMNS_MAX && self.is_closed).then_some(1))
    }

    /// Whether one of these columns takes its values from the data.
    pub fn is_written(&self, column: &Column) -> bool {
        let index = self.by_name.get(column.name.as_bytes()).and_then(|&member| self.members[member].column);
        index.is_some_and(|index| std::ptr::eq(&self.columns[index], column))
    }

    /// The column of this name, or else of this name in another letter case.
    pub fn find(&self, name: &str) -> Option<usize> {
        let known = self.by_name.get(name.as_bytes()).and_then(|&member| self.members[member].column);
        known.or_else(|| self.columns.iter().position(|column| is_same_name(&column.name, name)))
    }

    /// The indices that lead to the column that a name such as `a` or `a.b` means.
    pub fn find_path(&self, path: &str) -> Option<Vec<usize>> {
        if let Some(index) = self.find(path) {
            return Some(vec![index]);
        }
        let (first, rest) = path.split_once('.')?;
        let index = self.find(first)?;
        let Kind::Struct(record) = &self.columns[index].kind else { return None };
        Some([vec![index], record.find_path(rest)?].concat())
    }

    /// The column at the end of indices that [`find_path`](Self::find_path) gave.
    #[inline]
    pub fn at_path(&mut self, path: &[usize]) -> &mut Column {
        path[1..].iter().fold(&mut self.columns[path[0]], |column, &index| match column.kind {
            Kind::Struct(ref mut record) => &mut record.columns[index],
            _ => column,
        })
    }

    /// As [`find_path`](Self::find_path), but adds the columns that are missing, where it may.
    pub fn make_path(&mut self, path: &str, parent: Option<(&str, usize)>) -> Option<Vec<usize>> {
        if let Some(found) = self.find_path(path) {
            return Some(found);
        }
        let (first, rest) = path.split_once('.').map_or((path, None), |(first, rest)| (first, Some(rest)));
        let index =
            self.find(first).or_else(|| (!self.is_closed).then(|| self.add(Column::new(first, parent))))?;
        let (column, Some(rest)) = (&mut self.columns[index], rest) else { return Some(vec![index]) };
        if matches!(column.kind, Kind::Unknown) {
            column.kind = Kind::Struct(Box::new(Self::new([], false)));
        }
        let Kind::Struct(record) = &mut column.kind else { return None };
        Some([vec![index], record.make_path(rest, Some((&column.path, column.depth)))?].concat())
    }

    /// Brings the widths up to date. Gives a count that grows whenever a name or a column has changed.
    pub fn measure(&mut self) -> usize {
        let (mut width, mut facts) = (0, self.members.len());
        for mut column in &mut self.columns {
            while let Kind::List(ref mut items) = column.kind {
                (column, facts) = (items, facts + 1);
            }
            facts += usize::from(column.decimal_mark.is_some()) + usize::from(column.is_large());
            let (own_width, own_facts) = match &mut column.kind {
                Kind::Unknown => (1, 0),
                Kind::Float => (1, 2),
                Kind::Struct(record) => {
                    let facts = record.measure();
                    (record.width + 1, facts)
                }
                _ => (1, 1),
            };
            (width, facts) = (width + own_width, facts + own_facts);
        }
        self.width = width;
        facts
    }

    pub fn finish(&mut self, rows: usize, fields: &Fields) -> Vec<ArrayRef> {
        self.columns
            .iter_mut()
            .zip(fields)
            .map(|(column, field)| column.finish(rows, field.data_type()))
            .collect()
    }
}
