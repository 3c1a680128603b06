-- Inserts rows one at a time and catches each one's error, so that none reaches the client or the server's log.
-- It reads the cursor "oncesink rows", and opens "oncesink verdicts" with a row for each. The caller rolls it all back.
#variable_conflict use_column
<<dry_run>>
declare
	input refcursor := 'oncesink rows';
	output refcursor := 'oncesink verdicts';
	{{- range .Columns}}
	{{.Array}} {{.ArrayType}};
	{{- end}}
	-- Rows with equal keys have the same number in keys. owners has, by that number, the row that stored the key.
	keys int[];
	owners int[];

	total constant int := {{.Rows}};
	blank constant text[] := array_fill(''::text, array[total]);
	verdicts text[] := blank;
	codes text[] := blank;
	messages text[] := blank;
	bad_values text[] := blank;
	column_names text[] := blank;
	constraint_names text[] := blank;
	type_names text[] := blank;
	table_names text[] := blank;
	frames text[] := blank;

	-- The rows from head to tail share a subtransaction, since each one that writes uses up a transaction id.
	span constant int := 32;
	head int := 1;
	tail int := least(span, total);
	n int;
	inserted_any bool := false;
	bad_value text;
	column_name text;
	constraint_name text;
	type_name text;
	table_name text;
	context text;
begin
	fetch input into {{range .Columns}}{{.Array}}, {{end}}keys;
	owners := array_fill(total, array[total]);
	while head <= total loop
		begin
			for i in head..tail loop
				n := i;
				{{- if not .StoredSQL}}
				if owners[keys[n]] < n then
					verdicts[n] := 'duplicate';
					continue;
				end if;
				{{- end}}
				{{- range .Columns}}{{if .Checked}}
				bad_value := {{.Name}};
				declare typed {{.Declared}} := ({{$.Marker}} {{.Value}}); begin end;
				{{- end}}{{end}}
				bad_value := '';
				{{.InsertSQL}};
				verdicts[n] := case when found then 'inserted' else 'passed' end;
				inserted_any := inserted_any or found;
				owners[keys[n]] := {{if .MayDrop}}case when found then n else total end{{else}}n{{end}};
				set {{.Marker}} constraints all immediate;
				set constraints all deferred;
			end loop;
			head := tail + 1;
			tail := least(tail + span, total);
		exception
		when transaction_rollback or lock_not_available then
			raise;
		when others or assert_failure then
			owners[keys[n]] := total;
			if n > head then
				-- The rows before it were rolled back too, and may bear on its verdict: they go again, without it.
				tail := n - 1;
				continue;
			end if;
			get stacked diagnostics column_name = column_name, constraint_name = constraint_name,
				type_name = pg_datatype_name, table_name = table_name, context = pg_exception_context;
			verdicts[n] := 'refused';
			codes[n] := sqlstate;
			messages[n] := sqlerrm;
			bad_values[n] := bad_value;
			column_names[n] := column_name;
			constraint_names[n] := constraint_name;
			type_names[n] := type_name;
			table_names[n] := table_name;
			frames[n] := split_part(context, chr(10), 1);
			{{- if .StoredSQL}}
			if inserted_any then
				if {{.StoredSQL}} then
					verdicts[n] := 'duplicate';
				end if;
			end if;
			{{- end}}
			head := n + 1;
			tail := least(n + span, total);
		end;
	end loop;
	open output for select * from unnest(verdicts, codes, messages, bad_values,
		column_names, constraint_names, type_names, table_names, frames);
end
