use std::collections::{BTreeMap, BTreeSet};

use super::{doc_routes, document};

/// axum lists a router's routes only in its `Debug` text: methods by id, then paths by id.
fn routes_of(router: &impl std::fmt::Debug) -> BTreeSet<(String, String)> {
    let text = format!("{router:?}");
    let (mut methods, mut routes) = (BTreeMap::new(), BTreeSet::new());
    for entry in text.split("fallback_router").next().unwrap().split("RouteId(").skip(1) {
        let (id, rest) = entry.split_once("): ").unwrap();
        let quoted = |text: &str| text.split('"').nth(1).unwrap().to_owned();
        match rest.split_once("allow_header") {
            Some((_, allowed)) => drop(methods.insert(id, quoted(allowed).to_lowercase())),
            None => {
                let methods = methods[id].split(',').filter(|&method| method != "head");
                routes.extend(methods.map(|method| (method.to_owned(), quoted(rest))));
            }
        }
    }
    routes
}

#[test]
fn the_document_lists_exactly_the_routes_that_are_served() {
    let mut served = routes_of(&crate::rest::table());
    served.extend(routes_of(&doc_routes()));
    served.insert(("get".into(), "/health".into()));

    let document = document();
    let documented = document["paths"].as_object().unwrap().iter().flat_map(|(path, methods)| {
        methods.as_object().unwrap().keys().map(|method| (method.clone(), path.clone()))
    });
    let differing = Vec::from_iter(served.symmetric_difference(&documented.collect()).cloned());
    assert!(differing.is_empty(), "in only one of the router and /doc: {differing:?}");
}
