name: dblp
_target_: otpdag.data.corpora.standard_corpus
_args_: [dblp]
