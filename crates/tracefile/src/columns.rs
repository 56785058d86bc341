//! Records as Parquet.

use std::io::{self, Write};
use std::sync::Arc;

use parquet::basic::{Compression, Encoding};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, Int32Type, Int64Type};
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::parser::parse_message_type;
use rustc_hash::FxHashMap;
use simuboost_analysis::trace::Record;

use crate::rows::Row;

const SCHEMA: &str = "message trace {
    required int64 instruction (INTEGER(64, false));
    required int32 cpu (INTEGER(16, false));
    required binary privilege (STRING);
    required int64 pc (INTEGER(64, false));
    required binary kind (STRING);
    required int64 vaddr (INTEGER(64, false));
    required int64 paddr (INTEGER(64, false));
    required int32 size (INTEGER(8, false));
    required boolean io;
    optional int64 value (INTEGER(64, false));
    optional int64 value_high (INTEGER(64, false));
    optional binary code;
}";

/// Without this, pandas turns a column that has nulls into floating-point numbers, which lose digits.
const PANDAS_TYPES: &str = r#"{"index_columns": [], "column_indexes": [], "pandas_version": "1.0.0", "columns": [
    {"name": "value", "field_name": "value", "pandas_type": "uint64", "numpy_type": "UInt64", "metadata": null},
    {"name": "value_high", "field_name": "value_high", "pandas_type": "uint64", "numpy_type": "UInt64", "metadata": null}
]}"#;

const ROWS_PER_GROUP: usize = 1 << 19;

pub(crate) struct Writer<W: Write + Send> {
    file: SerializedFileWriter<W>,
    group: Vec<Record>,
}

/// Keeps an I/O error as it is, so that the caller can still tell a closed pipe.
fn to_io(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => cause.downcast().map_or_else(io::Error::other, |error| *error),
        other => io::Error::other(other),
    }
}

impl<W: Write + Send> Writer<W> {
    pub fn new(out: W) -> io::Result<Self> {
        let properties = WriterProperties::builder()
            .set_key_value_metadata(Some(vec![KeyValue::new("pandas".into(), PANDAS_TYPES.to_owned())]))
            .set_compression(Compression::SNAPPY)
            .set_column_dictionary_enabled("instruction".into(), false)
            .set_column_encoding("instruction".into(), Encoding::DELTA_BINARY_PACKED);
        let schema = parse_message_type(SCHEMA).map_err(to_io)?;
        let file = SerializedFileWriter::new(out, Arc::new(schema), Arc::new(properties.build())).map_err(to_io)?;
        Ok(Self { file, group: Vec::new() })
    }

    pub fn push(&mut self, record: &Record) -> io::Result<()> {
        self.group.push(*record);
        if self.group.len() == ROWS_PER_GROUP { self.write_group().map_err(to_io) } else { Ok(()) }
    }

    pub fn finish(mut self) -> io::Result<()> {
        if !self.group.is_empty() {
            self.write_group().map_err(to_io)?;
        }
        self.file.close().map(drop).map_err(to_io)
    }

    fn write_group(&mut self) -> Result<(), ParquetError> {
        // Strings repeat, and a shared one is cheaper than an allocation for each row.
        let mut shared = FxHashMap::<&[u8], ByteArray>::default();
        let mut share = |bytes| Some(shared.entry(bytes).or_insert_with(|| bytes.to_vec().into()).clone());
        let word = |record: &Record, word: u8| {
            let access = record.access.filter(|access| access.size > 8 * word)?;
            Some(i64::from_le_bytes(access.value?.to_le_bytes().as_chunks().0[usize::from(word)]))
        };
        let mut group = Group { writer: self.file.next_row_group()?, records: &self.group };
        group.column::<Int64Type>(|record| Some(record.index.cast_signed()))?;
        group.column::<Int32Type>(|record| Some(record.cpu.cast_signed()))?;
        group.column::<ByteArrayType>(|record| share(Row::of(record).privilege.as_bytes()))?;
        group.column::<Int64Type>(|record| Some(record.instruction.pc.cast_signed()))?;
        group.column::<ByteArrayType>(|record| share(Row::of(record).kind.as_bytes()))?;
        group.column::<Int64Type>(|record| Some(Row::of(record).vaddr.cast_signed()))?;
        group.column::<Int64Type>(|record| Some(Row::of(record).paddr.cast_signed()))?;
        group.column::<Int32Type>(|record| Some(Row::of(record).size.into()))?;
        group.column::<BoolType>(|record| Some(Row::of(record).io))?;
        group.column::<Int64Type>(|record| word(record, 0))?;
        group.column::<Int64Type>(|record| word(record, 1))?;
        group.column::<ByteArrayType>(|record| {
            if record.access.is_none() { share(record.instruction.bytes()) } else { None }
        })?;
        group.writer.close()?;
        self.group.clear();
        Ok(())
    }
}

struct Group<'a, 'r, W: Write + Send> {
    writer: SerializedRowGroupWriter<'a, W>,
    records: &'r [Record],
}

impl<'r, W: Write + Send> Group<'_, 'r, W> {
    /// Writes the schema's next column. `field` gives `None` only in an optional one.
    fn column<T: DataType>(&mut self, mut field: impl FnMut(&'r Record) -> Option<T::T>) -> Result<(), ParquetError> {
        let mut values = Vec::new();
        let mut present = Vec::new();
        for record in self.records {
            let value = field(record);
            present.push(value.is_some().into());
            values.extend(value);
        }
        let mut column = self.writer.next_column()?.expect("the schema has a column for each field");
        let optional = column.typed::<T>().get_descriptor().max_def_level() > 0;
        column.typed::<T>().write_batch(&values, optional.then_some(&present), None)?;
        column.close()
    }
}
