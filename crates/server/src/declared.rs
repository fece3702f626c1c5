//! Brings the store into line with the streams, queries and alerts of the configuration. This deletes nothing.

use bifrons::Language;
use bifrons::live::{Definition, Live, Start};
use bifrons_connect::Connectors;

use crate::config::{Config, DeclaredQuery, read_text};
use crate::error::StartError;

pub async fn configure_streams(live: &Live, config: &Config) -> Result<(), StartError> {
    for (name, request) in &config.streams {
        let settings = request
            .settings()
            .map_err(|error| StartError::Config(format!("the stream \"{name}\": {error}")))?;
        if !live.stream(name).is_ok_and(|stream| stream.settings == settings) {
            live.configure(name, settings).await?;
        }
    }
    Ok(())
}

pub async fn start_queries(live: &Live, connectors: &Connectors, config: &Config) -> Result<(), StartError> {
    for (id, query) in &config.queries {
        let outcome = start_query(live, connectors, id, query).await;
        outcome.map_err(|error| StartError::Config(format!("the query \"{id}\": {}", error.in_full())))?;
    }
    for (name, request) in &config.alerts {
        let put = async {
            let status = live.put_alert(name, request.clone().alert()?).await?;
            Ok::<_, StartError>(connectors.check(&live.query(&status.query)?.inputs)?)
        };
        put.await
            .map_err(|error| StartError::Config(format!("the alert \"{name}\": {}", error.in_full())))?;
    }
    Ok(())
}

async fn start_query(
    live: &Live,
    connectors: &Connectors,
    id: &str,
    query: &DeclaredQuery,
) -> Result<(), StartError> {
    let mut request = query.query.clone();
    if let Some(path) = &query.file {
        if request.has_text() {
            return Err(StartError::Config("give it either a file or a text".into()));
        }
        request.set(Language::of_path(path).unwrap_or_default(), read_text(path)?);
    }
    let definition = request.definition().map_err(|error| StartError::Config(error.to_string()))?;
    let definition = Definition { retention_ms: query.retention.map(|ms| ms.0), ..definition };
    let is_same = |stored: &Definition| {
        stored.text.trim().lines().eq(definition.text.trim().lines())
            && (stored.language, &stored.options) == (definition.language, &definition.options)
            && stored.retention_ms == definition.retention_ms
    };
    let status = match live.query(id) {
        Ok(status) if is_same(&status.definition) => status,
        Ok(status) if status.last_seq > 0 => {
            let advice = "it differs from the stored query of that id, which has results; give it a new id, or \
                          start without it and delete the stored one";
            return Err(StartError::Config(advice.into()));
        }
        Ok(status) => {
            if status.state.is_running() {
                live.stop_query(id).await?;
            }
            live.remove_query(id).await?;
            live.register(id, definition).await?
        }
        Err(_) => live.register(id, definition).await?,
    };
    if !status.state.is_running() && status.state != bifrons::live::QueryState::Completed {
        connectors.check(&status.inputs)?;
        let first = query.from.filter(|_| status.starts == 0);
        live.start_query(id, first.map_or(Start::Resume, |from| from.0)).await?;
    }
    Ok(())
}
