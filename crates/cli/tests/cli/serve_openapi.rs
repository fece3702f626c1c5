//! Keeps `/openapi.json` true: each reply that any test gets must be as described, and each method must exist.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use reqwest::Method;
use serde_json::Value;

use crate::server::{Reply, Server};

crate::server::tests! { describes_the_methods_of_every_route, the_manual_names_every_route }

static DESCRIPTION: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("../../../server/src/openapi.json")).unwrap());

fn routes() -> impl Iterator<Item = (&'static String, &'static Value)> {
    DESCRIPTION["paths"].as_object().unwrap().iter()
}

fn resolve(node: &Value) -> &Value {
    node["$ref"].as_str().map_or(node, |reference| DESCRIPTION.pointer(&reference[1..]).unwrap())
}

#[track_caller]
pub fn check_reply(method: &Method, path: &str, reply: &Reply) {
    let is_match = |template: &str| {
        template.matches('/').count() == path.matches('/').count()
            && template
                .split('/')
                .zip(path.split('/'))
                .all(|(part, found)| part == found || part.starts_with('{'))
    };
    let route = routes().find(|(template, _)| is_match(template));
    let Some(operation) = route.and_then(|(_, methods)| methods.get(method.as_str().to_lowercase())) else {
        return assert!(reply.status >= 400 || method == Method::OPTIONS, "{method} {path} is not described");
    };
    let responses = &operation["responses"];
    let response = resolve(responses.get(reply.status.to_string()).unwrap_or(&responses["default"]));
    let media_type = reply.header("content-type").split(';').next().unwrap();
    let Some(content) = response["content"].get(media_type) else {
        panic!(
            "{method} {path} is not described as answering {} in {media_type}: {}",
            reply.status, reply.text
        );
    };
    if let Some(schema) = content.get("schema") {
        for value in serde_json::Deserializer::from_str(&reply.text).into_iter() {
            check_value(&value.unwrap(), schema, path);
        }
    }
}

/// As much of JSON Schema as the description uses.
fn check_value(value: &Value, schema: &Value, place: &str) {
    let schema = resolve(schema);
    let types = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
    let has_type = types.iter().any(|name| match name.as_str().unwrap() {
        "null" => value.is_null(),
        "boolean" => value.is_boolean(),
        "integer" => value.is_i64(),
        "number" => value.is_number(),
        "string" => value.is_string(),
        "array" => value.is_array(),
        _ => value.is_object(),
    });
    assert!(
        has_type && schema["enum"].as_array().is_none_or(|all| all.contains(value)),
        "{place}: {value} is no {schema}"
    );
    for name in schema["required"].as_array().into_iter().flatten() {
        assert!(value.get(name.as_str().unwrap()).is_some(), "{place} lacks {name}");
    }
    for (name, field) in value.as_object().into_iter().flatten() {
        match schema["properties"].get(name) {
            Some(schema) => check_value(field, schema, name),
            None => assert!(schema["additionalProperties"] != false, "{place}: {name} is not described"),
        }
    }
    value.as_array().into_iter().flatten().for_each(|item| check_value(item, &schema["items"], place));
}

fn describes_the_methods_of_every_route() {
    let server = Server::start(&[]);
    assert_eq!(server.get("/openapi.json").ok(), *DESCRIPTION);
    for (path, methods) in routes() {
        let reply = server.send(server.request(Method::PATCH, &path.replace(['{', '}'], "")));
        reply.refused(405, "PATCH");
        let taken = reply.header("allow").split(',').map(str::to_lowercase).filter(|method| method != "head");
        let described: BTreeSet<_> = methods.as_object().unwrap().keys().cloned().collect();
        assert_eq!(taken.collect::<BTreeSet<_>>(), described, "{path}");
    }
    server.get("/api/nothing").refused(404, "/openapi.json");
}

fn the_manual_names_every_route() {
    let manual = std::fs::read_to_string(crate::project().join("docs/api.md")).unwrap();
    for (path, _) in routes() {
        assert!(manual.contains(&format!(" {path}`")), "docs/api.md lacks {path}");
    }
}
