//! The chat page. Its files are built from `web/page` by `npm --prefix web run page`, and hold no secret.

use axum::{Router, http::header, routing::get};

/// The page may run only its own scripts, talk only to this server, and lie in no other page's frame.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; \
                      connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// Each with its path and its type.
const FILES: [(&str, &str, &str); 5] = [
    ("/", "text/html; charset=utf-8", include_str!("../page/index.html")),
    ("/icon.svg", "image/svg+xml", include_str!("../page/icon.svg")),
    ("/main.js", "text/javascript; charset=utf-8", include_str!("../page/main.js")),
    ("/markdown.js", "text/javascript; charset=utf-8", include_str!("../page/markdown.js")),
    ("/style.css", "text/css; charset=utf-8", include_str!("../page/style.css")),
];

/// The page's routes. They must answer with no API key, since the page is what asks for one.
pub fn routes() -> Router {
    FILES.into_iter().fold(Router::new(), |router, (path, kind, content)| {
        let headers = [
            (header::CONTENT_TYPE, kind),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        router.route(path, get((headers, content)))
    })
}
