//! The macros of the `weft` crate, which exports and documents them. Internal to Weft.

use proc_macro::TokenStream;
use quote::quote;
use syn::{Data, DeriveInput, Error, ItemFn, LitInt, parse_macro_input, parse_quote};

#[proc_macro_derive(Datatype)]
pub fn derive_datatype(input: TokenStream) -> TokenStream {
    let mut input = parse_macro_input!(input as DeriveInput);
    let Data::Struct(data) = &input.data else {
        let why = "only a struct can be a Datatype: not all bytes are a valid enum or union";
        return Error::new_spanned(&input.ident, why).into_compile_error().into();
    };
    let (members, types): (Vec<_>, Vec<_>) =
        data.fields.members().zip(data.fields.iter().map(|f| &f.ty)).unzip();
    let bounds = &mut input.generics.make_where_clause().predicates;
    bounds.push(parse_quote!(Self: ::core::marker::Copy + 'static));
    bounds.extend(types.iter().map(|ty| -> syn::WherePredicate { parse_quote!(#ty: ::weft::Datatype) }));
    let (name, (parameters, arguments, bounds)) = (&input.ident, input.generics.split_for_impl());
    quote! {
        // SAFETY: every field is valid for any bytes, and the runs are exactly the fields' own.
        #[automatically_derived]
        unsafe impl #parameters ::weft::Datatype for #name #arguments #bounds {
            const DENSE: bool = ::core::mem::size_of::<Self>() == 0 #(+ ::core::mem::size_of::<#types>())*
                #(&& <#types as ::weft::Datatype>::DENSE)*;

            fn runs(offset: usize, runs: &mut ::std::vec::Vec<::core::ops::Range<usize>>) {
                #(<#types as ::weft::Datatype>::runs(offset + ::core::mem::offset_of!(Self, #members), runs);)*
            }
        }
    }
    .into()
}

#[proc_macro_attribute]
pub fn test(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let mut ranks = 2;
    let parser = syn::meta::parser(|argument| {
        if !argument.path.is_ident("ranks") {
            return Err(argument.error("the only argument is `ranks = N`"));
        }
        ranks = argument.value()?.parse::<LitInt>()?.base10_parse::<std::num::NonZeroU32>()?.get();
        Ok(())
    });
    parse_macro_input!(arguments with parser);
    let mut body = parse_macro_input!(item as ItemFn);
    let (attributes, name) = (std::mem::take(&mut body.attrs), &body.sig.ident);
    quote! {
        #[::core::prelude::v1::test]
        #(#attributes)*
        fn #name() {
            #body
            ::weft::harness::run(#ranks, ::core::module_path!(), ::core::stringify!(#name), #name);
        }
    }
    .into()
}
