//! What the serializers of the two protocols have in common.

/// Implements the parts of a `Serializer` that do not depend on its format. Wrappers are
/// transparent, a unit variant is its name, and types that no API uses, such as tuples, are refused.
/// Numbers, booleans and characters go to the serializer's own `write_scalar`.
macro_rules! common_serializer_items {
    () => {
        type SerializeTuple = serde::ser::Impossible<(), Error>;
        type SerializeTupleStruct = serde::ser::Impossible<(), Error>;
        type SerializeTupleVariant = serde::ser::Impossible<(), Error>;
        type SerializeStructVariant = serde::ser::Impossible<(), Error>;

        fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<(), Error> {
            value.serialize(self)
        }

        fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Result<(), Error> {
            value.serialize(self)
        }

        fn serialize_unit_struct(self, _: &str) -> Result<(), Error> {
            self.serialize_unit()
        }

        fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Result<(), Error> {
            self.serialize_str(variant)
        }

        common_serializer_items! { scalars:
            serialize_bool(bool) serialize_char(char) serialize_f32(f32) serialize_f64(f64)
            serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64)
            serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
            serialize_u128(u128)
        }

        common_serializer_items! { unsupported:
            serialize_bytes(&[u8]) -> ();
            serialize_newtype_variant<T>(&str, u32, &str, &T) -> ();
            serialize_tuple(usize) -> Self::SerializeTuple;
            serialize_tuple_struct(&str, usize) -> Self::SerializeTupleStruct;
            serialize_tuple_variant(&str, u32, &str, usize) -> Self::SerializeTupleVariant;
            serialize_struct_variant(&str, u32, &str, usize) -> Self::SerializeStructVariant;
        }
    };
    (scalars: $($method:ident($type:ty))+) => {$(
        fn $method(self, value: $type) -> Result<(), Error> {
            self.write_scalar(value)
        }
    )+};
    (unsupported: $($method:ident$(<$value:ident>)?($($type:ty),*) -> $output:ty;)+) => {$(
        fn $method$(<$value: ?Sized>)?(self, $(_: $type),*) -> Result<$output, Error> {
            Err(serde::ser::Error::custom("no API has an output of this type"))
        }
    )+};
}

pub(super) use common_serializer_items;
