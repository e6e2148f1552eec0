//! The elements of an XMI file, whichever tool wrote it.

use std::collections::HashMap;

use percent_encoding::percent_decode_str;
use roxmltree::{Document, Node};

use crate::Type;

pub type Element<'a> = Node<'a, 'a>;

pub struct Model<'a> {
    /// The elements in the order of the file, without those that extensions repeat.
    pub elements: Vec<Element<'a>>,
    by_id: HashMap<&'a str, Element<'a>>,
    is_percent_encoded: bool,
}

/// Reads an attribute of the XMI namespace. Any namespace will do, since its address differs with
/// each version, and a plain `type` is something else.
fn xmi<'a>(element: Element<'a>, name: &str) -> Option<&'a str> {
    let found = element
        .attributes()
        .find(|attribute| attribute.name() == name && attribute.namespace().is_some());
    found.map(|attribute| attribute.value())
}

/// Returns the element's UML type, such as `ForkNode`.
pub fn type_of(element: Element<'_>) -> &str {
    let full = xmi(element, "type").unwrap_or(element.tag_name().name());
    full.rsplit(':').next().unwrap_or(full)
}

pub fn has_id(element: Element<'_>) -> bool {
    xmi(element, "id").is_some()
}

pub fn child<'a>(element: Element<'a>, tag: &str) -> Option<Element<'a>> {
    element.children().find(|child| child.tag_name().name() == tag)
}

/// The id that an attribute or a child of that name points to.
pub fn reference<'a>(element: Element<'a>, name: &str) -> Option<&'a str> {
    let own = element
        .attributes()
        .find(|attribute| attribute.name() == name && attribute.namespace().is_none());
    own.map(|attribute| attribute.value()).or_else(|| {
        child(element, name).and_then(|link| xmi(link, "idref").or(link.attribute("href")))
    })
}

impl<'a> Model<'a> {
    pub fn of(document: &'a Document<'a>) -> Self {
        let mut elements = Vec::new();
        let mut pending = vec![document.root_element()];
        while let Some(element) = pending.pop() {
            elements.push(element);
            pending.extend(
                element
                    .children()
                    .rev()
                    .filter(|child| child.is_element() && child.tag_name().name() != "Extension"),
            );
        }
        let by_id =
            elements.iter().filter_map(|element| Some((xmi(*element, "id")?, *element))).collect();
        let is_percent_encoded =
            elements.iter().any(|element| element.attribute("exporter") == Some("StarUML"));
        Self { elements, by_id, is_percent_encoded }
    }

    pub fn follow(&self, element: Element<'a>, name: &str) -> Option<Element<'a>> {
        self.by_id.get(reference(element, name)?).copied()
    }

    fn text(&self, raw: &str) -> Option<String> {
        let text = if self.is_percent_encoded {
            percent_decode_str(raw).decode_utf8_lossy()
        } else {
            raw.into()
        };
        Some(text.trim().to_owned()).filter(|text| !text.is_empty())
    }

    /// Returns the element's name on one line, since diagrams break names to fit their boxes.
    pub fn name(&self, element: Element<'_>) -> Option<String> {
        Some(
            self.text(element.attribute("name")?)?.split_whitespace().collect::<Vec<_>>().join(" "),
        )
    }

    /// What a literal or an expression says.
    pub fn value(&self, element: Element<'_>) -> Option<String> {
        let written = ["value", "body", "specification", "symbol"]
            .iter()
            .find_map(|key| element.attribute(*key));
        let written = written.or_else(|| child(element, "body")?.text());
        // A literal leaves its default out.
        self.text(written.or((type_of(element) == "LiteralBoolean").then_some("false"))?)
    }

    pub fn type_of_pin(&self, pin: Element<'a>) -> Type {
        let named = self.follow(pin, "type").and_then(|element| self.name(element));
        let name = named.as_deref().or(reference(pin, "type")).unwrap_or_default();
        match name.rsplit(['#', '_']).next().unwrap_or(name).to_ascii_lowercase().as_str() {
            "boolean" | "bool" => Type::Boolean,
            "integer" | "int" | "long" | "unlimitednatural" => Type::Integer,
            "real" | "number" | "float" | "double" => Type::Number,
            "string" => Type::String,
            _ => Type::Any,
        }
    }
}
