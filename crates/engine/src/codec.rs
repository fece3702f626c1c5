//! Plans as bytes, for another process to evaluate. This is a wire format within one version, and never stored.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::common::{DFSchema, TableReference, internal_datafusion_err, not_impl_err};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{AggregateUDF, Extension, LogicalPlan, ScalarUDF};
use datafusion_proto::bytes::{
    logical_plan_from_bytes_with_extension_codec, logical_plan_to_bytes_with_extension_codec,
};
use datafusion_proto::logical_plan::{LogicalExtensionCodec, from_proto, to_proto};
use datafusion_proto::protobuf;
use prost::Message;

use crate::language::Language;
use crate::node::{Node, Step};
use crate::physical::SESSION;
use crate::plan::{Emission, Plan, Schedule};
use crate::{Error, Result};

impl Plan {
    /// The plan as bytes.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let logical =
            logical_plan_to_bytes_with_extension_codec(&self.logical, &Codec(Arc::clone(&self.language)))?;
        postcard::to_allocvec(&(self.schedule(), self.is_sparse().then(|| self.emission()), &logical[..]))
            .map_err(bad_plan)
    }

    /// The plan of [`to_bytes`](Self::to_bytes), with the functions of `language`.
    pub fn from_bytes(bytes: &[u8], language: Arc<dyn Language>) -> Result<Self> {
        let (schedule, sparse, logical): (Schedule, Option<Emission>, &[u8]) =
            postcard::from_bytes(bytes).map_err(bad_plan)?;
        let codec = Codec(Arc::clone(&language));
        let logical = logical_plan_from_bytes_with_extension_codec(logical, &SESSION.task_ctx(), &codec)?;
        Ok(sparse.into_iter().fold(Self::new(logical, schedule, language)?, Self::sparse))
    }
}

#[derive(Debug)]
struct Codec(Arc<dyn Language>);

/// A node's step, schema and condition.
type Encoded = (Step, Vec<u8>, Option<Vec<u8>>);

impl LogicalExtensionCodec for Codec {
    fn try_encode(&self, extension: &Extension, bytes: &mut Vec<u8>) -> Result<()> {
        let node: &Node = extension.node.as_any().downcast_ref().ok_or_else(|| bad_plan("a foreign node"))?;
        let schema = protobuf::Schema::try_from(node.schema.as_arrow())?.encode_to_vec();
        let condition =
            node.condition.as_ref().map(|condition| to_proto::serialize_expr(condition, self)).transpose()?;
        let encoded: Encoded =
            (node.step.clone(), schema, condition.map(|condition| condition.encode_to_vec()));
        bytes.extend(postcard::to_allocvec(&encoded).map_err(bad_plan)?);
        Ok(())
    }

    fn try_decode(&self, bytes: &[u8], inputs: &[LogicalPlan], context: &TaskContext) -> Result<Extension> {
        let (step, schema, condition): Encoded = postcard::from_bytes(bytes).map_err(bad_plan)?;
        let schema = Schema::try_from(&protobuf::Schema::decode(&schema[..]).map_err(bad_plan)?)?;
        let parse = |bytes: Vec<u8>| {
            let condition = protobuf::LogicalExprNode::decode(&bytes[..]).map_err(bad_plan)?;
            Result::<_>::Ok(from_proto::parse_expr(&condition, context, self)?)
        };
        let (condition, schema) = (condition.map(parse).transpose()?, Arc::new(DFSchema::try_from(schema)?));
        Ok(Extension { node: Arc::new(Node { step, inputs: inputs.to_vec(), condition, schema }) })
    }

    fn try_decode_udf(&self, name: &str, _: &[u8]) -> Result<Arc<ScalarUDF>> {
        self.0.scalar(name)
    }

    fn try_decode_udaf(&self, name: &str, _: &[u8]) -> Result<Arc<AggregateUDF>> {
        self.0.accumulator(name)
    }

    fn try_encode_table_provider(
        &self,
        name: &TableReference,
        _: Arc<dyn TableProvider>,
        _: &mut Vec<u8>,
    ) -> Result<()> {
        not_impl_err!("plans read streams through scans, but this one names the table {name}")
    }

    fn try_decode_table_provider(
        &self,
        _: &[u8],
        name: &TableReference,
        _: SchemaRef,
        _: &TaskContext,
    ) -> Result<Arc<dyn TableProvider>> {
        not_impl_err!("plans read streams through scans, but this one names the table {name}")
    }
}

fn bad_plan(cause: impl std::fmt::Display) -> Error {
    internal_datafusion_err!("a plan could not be exchanged: {cause}")
}
