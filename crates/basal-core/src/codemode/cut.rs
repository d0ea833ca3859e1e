//! Cutting a value down to a size, so that it is still JSON of the same shape.

use crate::Json;
use crate::shape::Node;

const MARK: &str = "…[cut]";
/// Room for any scalar but a long string, or for the mark.
const LEAST_BYTES: usize = 48;
/// Each level reads all that is below it again.
const MAX_DEPTH: usize = 24;

/// Strings lose their ends, and arrays and objects their last members. Nothing if the value fits.
pub fn cut(value: &Json, max_bytes: usize) -> Option<Json> {
    (value.text().len() > max_bytes).then(|| {
        let text = within(Node::root(value.text()), max_bytes.max(LEAST_BYTES), MAX_DEPTH);
        Json::parse(&text).expect("each part is JSON")
    })
}

fn within(node: Node, max_bytes: usize, depth: usize) -> String {
    if node.text.len() <= max_bytes {
        return node.text.to_owned();
    }
    if let Ok(items) = node.array() {
        // A few whole rows tell more than many stumps.
        let items = items.into_iter().map(|item| (String::new(), item));
        return format!("[{}]", members(items, max_bytes, max_bytes / 8, depth));
    }
    if let Ok(entries) = node.entries() {
        let entries = entries.into_iter().map(|it| (format!("{}:", it.key.text), it.value));
        return format!("{{{}}}", members(entries, max_bytes, 0, depth));
    }
    // A number this long would be another number if it were cut, so it becomes a marked string too.
    let text = node.string().unwrap_or_else(|_| node.text.to_owned());
    let mut room = max_bytes - MARK.len() - 2;
    let fits = |character: &char| {
        let left = room.checked_sub(Json::of(character).text().len() - 2);
        left.inspect(|left| room = *left).is_some()
    };
    Json::of(&(text.chars().take_while(fits).collect::<String>() + MARK)).to_string()
}

/// Keeps as many as can each have `least` bytes, and shares out the rest among the large ones.
fn members<'a>(
    all: impl Iterator<Item = (String, Node<'a>)>,
    max_bytes: usize,
    least: usize,
    depth: usize,
) -> String {
    let least = least.max(LEAST_BYTES);
    let (mut kept, mut spare) = (Vec::new(), max_bytes - 2);
    for (label, node) in all.take_while(|_| depth > 0) {
        let share = node.text.len().min(least);
        let Some(left) = spare.checked_sub(label.len() + share + 1) else { break };
        spare = left;
        kept.push((label, node, share));
    }
    let mut large: Vec<_> = kept.iter_mut().filter(|it| it.1.text.len() > least).collect();
    large.sort_by_key(|it| it.1.text.len());
    let count = large.len();
    for (index, (_, node, share)) in large.into_iter().enumerate() {
        let more = (spare / (count - index)).min(node.text.len() - *share);
        (*share, spare) = (*share + more, spare - more);
    }
    let texts =
        kept.into_iter().map(|(label, node, share)| label + &within(node, share, depth - 1));
    texts.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn cut_to(value: &Value, max_bytes: usize) -> Value {
        let cut = cut(&Json::of(value), max_bytes).unwrap();
        assert!(cut.text().len() <= max_bytes, "{} bytes", cut.text().len());
        cut.read().unwrap()
    }

    #[test]
    fn a_long_string_is_marked_and_its_neighbours_stay() {
        let value = json!({"id": 7, "text": "é\"\n".repeat(70_000), "tags": ["a", "b"]});
        let cut = cut_to(&value, 16_384);
        let text = cut["text"].as_str().unwrap();
        assert!(text.starts_with("é\"\né") && text.ends_with(MARK) && text.len() > 10_000);
        assert_eq!((&cut["id"], &cut["tags"]), (&value["id"], &value["tags"]));
        assert_eq!(super::cut(&Json::of(&cut), 16_384), None);
    }

    #[test]
    fn a_long_array_keeps_its_first_rows_whole() {
        let rows: Vec<_> = (0..1_000).map(|id| json!({"id": id, "name": "x".repeat(90)})).collect();
        let cut = cut_to(&json!({ "rows": rows }), 16_384);
        let kept = cut["rows"].as_array().unwrap();
        assert!(kept.len() > 140 && rows.starts_with(kept));
    }

    #[test]
    fn any_shape_fits_any_size() {
        let wide: serde_json::Map<_, _> =
            (0..500).map(|it| (it.to_string(), json!([it]))).collect();
        let deep = (0..100).fold(json!("x".repeat(5_000)), |inner, _| json!([{ "k": 1 }, inner]));
        for value in [json!(wide), deep, json!({"k".repeat(5_000): 1})] {
            for max_bytes in (LEAST_BYTES..3_000).step_by(37) {
                assert_eq!(cut_to(&value, max_bytes).is_array(), value.is_array());
            }
        }
    }
}
