//! Gives a query a list of values, as both databases take it.

use caisson_sql::Value;

/// The text `$1, $2, …` for an `IN`, and its values. The last is repeated up to a power of two, so
/// that few statements have to be prepared. `items` must not be empty.
pub(crate) fn list<T: Value>(items: &[T]) -> (String, Vec<&dyn Value>) {
    let padded = items.iter().chain(items.last().into_iter().cycle());
    let values: Vec<_> =
        padded.take(items.len().next_power_of_two()).map(|item| item as &dyn Value).collect();
    let marks: Vec<_> = (1..=values.len()).map(|number| format!("${number}")).collect();
    (marks.join(", "), values)
}
