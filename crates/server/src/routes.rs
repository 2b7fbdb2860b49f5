//! What is at each path, and what every request passes on its way there.

use std::sync::Arc;

use axum::{
    Json, Router,
    body::Body,
    extract::{MatchedPath, Path, Request, State, rejection::PathRejection},
    http::{
        HeaderValue, Method, Uri,
        header::{CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE},
    },
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use blueshift::openai::ApiError;
use serde_json::{Value, json};

use crate::{
    Server,
    answer::{answer, count_tokens, tokenize},
    dialect::{Chat, Completions, Dialect, Messages, Responses},
    error::{Refused, Result, quoted, refusal},
    metrics,
    models::Choice,
    page,
    retrieval::{Embeddings, Rerank, retrieve},
};

type Shared = State<Arc<Server>>;

pub fn router(server: &Arc<Server>) -> Router {
    let router = Router::new()
        .route("/v1/chat/completions", post(answer::<Chat>))
        .route("/v1/completions", post(answer::<Completions>))
        .route("/v1/responses", post(answer::<Responses>))
        .route("/v1/messages", post(answer::<Messages>))
        .route("/v1/messages/count_tokens", post(count_tokens))
        .route("/v1/tokenize", post(tokenize))
        .route("/v1/embeddings", post(retrieve::<Embeddings>))
        .route("/v1/rerank", post(retrieve::<Rerank>))
        .route("/v1/models", get(models))
        .route("/v1/models/{*id}", get(model))
        .route("/metrics", get(report))
        .route_layer(from_fn_with_state(server.clone(), check_key))
        .route("/health", get(health))
        .with_state(server.clone())
        .merge(page::routes())
        .method_not_allowed_fallback(wrong_method)
        .fallback(wrong_path);
    let router = server.settings.access.cors().into_iter().fold(router, Router::layer);
    router.layer(from_fn_with_state(server.clone(), oversee))
}

/// Keeps other sites out, gives errors their bodies, and counts the response.
async fn oversee(State(server): Shared, request: Request, next: Next) -> Response {
    let route = request.extensions().get::<MatchedPath>().cloned();
    let is_anthropic =
        request.uri().path().starts_with("/v1/messages") || request.headers().contains_key("anthropic-version");
    let mut response = match server.settings.access.check_site(request.headers()) {
        Ok(()) => next.run(request).await,
        Err(error) => Refused(error).into_response(),
    };
    if let Some(error) = response.extensions_mut().remove::<ApiError>() {
        let body = if is_anthropic { Messages::error(&error) } else { error.to_json() };
        *response.body_mut() = Body::from(body.to_string());
        let headers = response.headers_mut();
        headers.remove(CONTENT_LENGTH);
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.extend(match error.status() {
            401 => Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            429 | 503 => Some((RETRY_AFTER, HeaderValue::from(1))),
            _ => None,
        });
    }
    server.metrics.count_response(route.as_ref().map_or("other", MatchedPath::as_str), response.status().as_u16());
    response
}

async fn check_key(State(server): Shared, request: Request, next: Next) -> Result<Response, Refused> {
    server.settings.access.check_key(request.headers())?;
    Ok(next.run(request).await)
}

async fn wrong_path(uri: Uri) -> Refused {
    let message = format!("there is nothing at {}; the routes are such as /v1/chat/completions", quoted(uri.path()));
    refusal(404, "not_found", message).into()
}

async fn wrong_method(method: Method, uri: Uri) -> Refused {
    refusal(405, "method_not_allowed", format!("{} does not take {}", quoted(uri.path()), quoted(method.as_str())))
        .into()
}

async fn health(State(server): Shared) -> Result<Json<Value>, Refused> {
    server.queue.check_open()?;
    server.models.check_ready()?;
    Ok(Json(json!({"status": "ok"})))
}

async fn report(State(server): Shared) -> impl IntoResponse {
    ([(CONTENT_TYPE, metrics::CONTENT_TYPE)], server.metrics.report(&server))
}

async fn models(State(server): Shared) -> Result<Json<Value>, Refused> {
    let models: Vec<_> = server.models.offered().await?.iter().map(describe).collect();
    let [first, last] = [models.first(), models.last()].map(|model| model.map(|model| &model["id"]));
    Ok(Json(json!({"object": "list", "data": models, "has_more": false, "first_id": first, "last_id": last})))
}

async fn model(State(server): Shared, id: Result<Path<String>, PathRejection>) -> Result<Json<Value>, Refused> {
    let Path(id) = id.map_err(|cause| refusal(400, "invalid_value", cause.body_text()))?;
    Ok(Json(describe(&server.models.find(&id).await?)))
}

/// With the fields of both OpenAI's API and Anthropic's, which share this path. When a model was made is not known.
fn describe(Choice { slot, name }: &Choice) -> Value {
    let mut model = json!({
        "id": name,
        "object": "model",
        "created": 0,
        "owned_by": "blueshift",
        "type": "model",
        "display_name": name,
        "created_at": "1970-01-01T00:00:00Z",
    });
    if *name != slot.offer.name {
        model["parent"] = slot.offer.name[..].into();
    }
    if let Some(loaded) = slot.resident() {
        model["context_length"] = loaded.model.context().into();
        model["purpose"] = loaded.model.info().purpose.to_string().into();
    }
    model
}
