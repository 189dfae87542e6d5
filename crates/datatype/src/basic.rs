//! The predefined types.

use Class::*;

const _: () = assert!(size_of::<std::ffi::c_long>() == 8, "the sizes here are those of 64-bit Linux");

/// How the bytes of a predefined type are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// A two's complement integer.
    Signed,
    /// An unsigned integer.
    Unsigned,
    /// A floating-point number.
    Real,
    /// A real and an imaginary part of the given type.
    Complex(Basic),
    /// False if zero, and otherwise true.
    Logical,
    /// Eight bits, for the bitwise operations.
    Byte,
    /// A value and its index, laid out as a C struct.
    Pair(Basic, Basic),
    /// Something that no operation applies to.
    Opaque,
}

const CHAR: Class = if std::ffi::c_char::MIN == 0 { Unsigned } else { Signed };

macro_rules! basics {
    ($($variant:ident = $handle:literal, $name:literal, $size:literal, $class:expr;)*) => {
        /// A predefined type.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u8)]
        pub enum Basic {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl Basic {
            /// Every predefined type, in the order of the discriminants.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The type that has this handle in the standard ABI.
            #[inline]
            pub const fn from_handle(handle: usize) -> Option<Self> {
                match handle {
                    $($handle => Some(Self::$variant),)*
                    _ => None,
                }
            }

            /// Its handle in the standard ABI.
            #[inline]
            pub const fn handle(self) -> usize {
                match self {
                    $(Self::$variant => $handle,)*
                }
            }

            /// Its name in C.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// Its packed size. A pair's padding does not count.
            #[inline]
            pub const fn size(self) -> usize {
                match self {
                    $(Self::$variant => $size,)*
                }
            }

            /// How its bytes are read.
            #[inline]
            pub const fn class(self) -> Class {
                match self {
                    $(Self::$variant => $class,)*
                }
            }
        }
    };
}

basics! {
    Aint = 0x201, "MPI_AINT", 8, Signed;
    Count = 0x202, "MPI_COUNT", 8, Signed;
    Offset = 0x203, "MPI_OFFSET", 8, Signed;
    Packed = 0x207, "MPI_PACKED", 1, Opaque;
    Short = 0x208, "MPI_SHORT", 2, Signed;
    Int = 0x209, "MPI_INT", 4, Signed;
    Long = 0x20a, "MPI_LONG", 8, Signed;
    LongLong = 0x20b, "MPI_LONG_LONG_INT", 8, Signed;
    UnsignedShort = 0x20c, "MPI_UNSIGNED_SHORT", 2, Unsigned;
    Unsigned = 0x20d, "MPI_UNSIGNED", 4, Unsigned;
    UnsignedLong = 0x20e, "MPI_UNSIGNED_LONG", 8, Unsigned;
    UnsignedLongLong = 0x20f, "MPI_UNSIGNED_LONG_LONG", 8, Unsigned;
    Float = 0x210, "MPI_FLOAT", 4, Real;
    FloatComplex = 0x212, "MPI_C_FLOAT_COMPLEX", 8, Complex(Self::Float);
    CxxFloatComplex = 0x213, "MPI_CXX_FLOAT_COMPLEX", 8, Complex(Self::Float);
    Double = 0x214, "MPI_DOUBLE", 8, Real;
    DoubleComplex = 0x216, "MPI_C_DOUBLE_COMPLEX", 16, Complex(Self::Double);
    CxxDoubleComplex = 0x217, "MPI_CXX_DOUBLE_COMPLEX", 16, Complex(Self::Double);
    Logical = 0x218, "MPI_LOGICAL", 4, Logical;
    Integer = 0x219, "MPI_INTEGER", 4, Signed;
    Real = 0x21a, "MPI_REAL", 4, Real;
    Complex = 0x21b, "MPI_COMPLEX", 8, Complex(Self::Real);
    DoublePrecision = 0x21c, "MPI_DOUBLE_PRECISION", 8, Real;
    DoublePrecisionComplex = 0x21d, "MPI_DOUBLE_COMPLEX", 16, Complex(Self::DoublePrecision);
    Character = 0x21e, "MPI_CHARACTER", 1, Unsigned;
    LongDouble = 0x220, "MPI_LONG_DOUBLE", 16, Real;
    LongDoubleComplex = 0x224, "MPI_C_LONG_DOUBLE_COMPLEX", 32, Complex(Self::LongDouble);
    CxxLongDoubleComplex = 0x225, "MPI_CXX_LONG_DOUBLE_COMPLEX", 32, Complex(Self::LongDouble);
    FloatInt = 0x228, "MPI_FLOAT_INT", 8, Pair(Self::Float, Self::Int);
    DoubleInt = 0x229, "MPI_DOUBLE_INT", 12, Pair(Self::Double, Self::Int);
    LongInt = 0x22a, "MPI_LONG_INT", 12, Pair(Self::Long, Self::Int);
    TwoInt = 0x22b, "MPI_2INT", 8, Pair(Self::Int, Self::Int);
    ShortInt = 0x22c, "MPI_SHORT_INT", 6, Pair(Self::Short, Self::Int);
    LongDoubleInt = 0x22d, "MPI_LONG_DOUBLE_INT", 20, Pair(Self::LongDouble, Self::Int);
    TwoReal = 0x230, "MPI_2REAL", 8, Pair(Self::Real, Self::Real);
    TwoDoublePrecision = 0x231, "MPI_2DOUBLE_PRECISION", 16, Pair(Self::DoublePrecision, Self::DoublePrecision);
    TwoInteger = 0x232, "MPI_2INTEGER", 8, Pair(Self::Integer, Self::Integer);
    Bool = 0x238, "MPI_C_BOOL", 1, Logical;
    CxxBool = 0x239, "MPI_CXX_BOOL", 1, Logical;
    Wchar = 0x23c, "MPI_WCHAR", 4, Opaque;
    Int8 = 0x240, "MPI_INT8_T", 1, Signed;
    Uint8 = 0x241, "MPI_UINT8_T", 1, Unsigned;
    Char = 0x243, "MPI_CHAR", 1, CHAR;
    SignedChar = 0x244, "MPI_SIGNED_CHAR", 1, Signed;
    UnsignedChar = 0x245, "MPI_UNSIGNED_CHAR", 1, Unsigned;
    Byte = 0x247, "MPI_BYTE", 1, Byte;
    Int16 = 0x248, "MPI_INT16_T", 2, Signed;
    Uint16 = 0x249, "MPI_UINT16_T", 2, Unsigned;
    Int32 = 0x250, "MPI_INT32_T", 4, Signed;
    Uint32 = 0x251, "MPI_UINT32_T", 4, Unsigned;
    Int64 = 0x258, "MPI_INT64_T", 8, Signed;
    Uint64 = 0x259, "MPI_UINT64_T", 8, Unsigned;
    Logical1 = 0x2c0, "MPI_LOGICAL1", 1, Logical;
    Integer1 = 0x2c1, "MPI_INTEGER1", 1, Signed;
    Logical2 = 0x2c8, "MPI_LOGICAL2", 2, Logical;
    Integer2 = 0x2c9, "MPI_INTEGER2", 2, Signed;
    Real2 = 0x2ca, "MPI_REAL2", 2, Real;
    Logical4 = 0x2d0, "MPI_LOGICAL4", 4, Logical;
    Integer4 = 0x2d1, "MPI_INTEGER4", 4, Signed;
    Real4 = 0x2d2, "MPI_REAL4", 4, Real;
    Complex4 = 0x2d3, "MPI_COMPLEX4", 4, Complex(Self::Real2);
    Logical8 = 0x2d8, "MPI_LOGICAL8", 8, Logical;
    Integer8 = 0x2d9, "MPI_INTEGER8", 8, Signed;
    Real8 = 0x2da, "MPI_REAL8", 8, Real;
    Complex8 = 0x2db, "MPI_COMPLEX8", 8, Complex(Self::Real4);
    Logical16 = 0x2e0, "MPI_LOGICAL16", 16, Logical;
    Integer16 = 0x2e1, "MPI_INTEGER16", 16, Signed;
    Real16 = 0x2e2, "MPI_REAL16", 16, Real;
    Complex16 = 0x2e3, "MPI_COMPLEX16", 16, Complex(Self::Real8);
    Complex32 = 0x2eb, "MPI_COMPLEX32", 32, Complex(Self::Real16);
}

impl Basic {
    /// Its alignment in a C struct.
    pub const fn alignment(self) -> usize {
        match self.class() {
            Complex(part) => part.size(),
            Pair(value, index) if value.size() > index.size() => value.size(),
            Pair(_, index) => index.size(),
            _ => self.size(),
        }
    }

    /// Its size in the external32 representation.
    pub const fn external32_size(self) -> usize {
        match (self, self.class()) {
            (Self::Long | Self::UnsignedLong, _) => 4,
            (Self::Wchar, _) => 2,
            (_, Pair(value, index)) => value.external32_size() + index.external32_size(),
            _ => self.size(),
        }
    }
}
